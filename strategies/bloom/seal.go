package bloom

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/redis/go-redis/v9"
)

// maxAttempts allows for a server that lacks the script, and for a build that begins and ends meanwhile.
const maxAttempts = 5

// seal is what a group's seal was last seen to hold. Either layout may be nil.
type seal struct {
	group      int
	key        string
	live, next *layout
}

// call is one run of a script on a group.
type call struct {
	keys []string
	args []any
	// use, if set, is given the script's answer.
	use func(answer string) error
}

// plan returns the calls for one group.
type plan func(*seal) ([]call, error)

var allGroups = func() (all []int) {
	for group := range groups {
		all = append(all, group)
	}
	return all
}()

// run sends every group's calls in one round trip. A group whose seal has changed is planned and sent again.
func (f *Filter) run(ctx context.Context, script *redis.Script, pending []int, plan plan) error {
	type sent struct {
		call
		group int
		reply *redis.Cmd
	}
	var failure error
	eval := script.EvalSha
	for range maxAttempts {
		var calls []sent
		pipeline := f.client.Pipeline()
		for _, group := range pending {
			s := f.seals[group].Load()
			planned, err := plan(s)
			if err != nil {
				return err
			}
			for _, c := range planned {
				keys, args := slices.Concat([]string{s.key}, c.keys), slices.Concat([]any{s.live.String(), s.next.String()}, c.args)
				calls = append(calls, sent{c, group, eval(ctx, pipeline, keys, args...)})
			}
		}
		_, pipelineErr := pipeline.Exec(ctx)
		pending = nil
		for _, c := range calls {
			reply, err := c.reply.Result()
			switch reply := reply.(type) {
			case string:
				if c.use != nil {
					err = c.use(reply)
				}
			case []any:
				if err = f.learn(c.group, reply); err == nil {
					pending = append(pending, c.group)
				}
			default:
				if redis.HasErrorPrefix(err, "NOSCRIPT") || errors.Is(err, redis.ErrNoScript) {
					err, eval, pending = nil, script.Eval, append(pending, c.group)
				} else if err == nil {
					err = fmt.Errorf("no answer: %w", pipelineErr)
				}
			}
			if failure == nil {
				failure = err
			}
		}
		if pending = slices.Compact(pending); len(pending) == 0 {
			return failure
		}
	}
	return errors.Join(failure, errors.New("it keeps being rebuilt"))
}

func (f *Filter) learn(group int, texts []any) (err error) {
	s := *f.seals[group].Load()
	if s.live, err = parseLayout(fmt.Sprint(texts[0])); err != nil {
		return err
	}
	if s.next, err = parseLayout(fmt.Sprint(texts[1])); err == nil {
		f.seals[group].Store(&s)
	}
	return err
}
