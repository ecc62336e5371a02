// Package script runs the real core from a text of events, with no server and no clock, and writes its actions into
// that text. ../testdata has the examples.
//
// A line is a comment, a command or an event. The indented lines below it are what came of it.
//
//	commit targets=[user:1 (tag=orders:1) (hash=names field=1)]
//	  0s delete targets=[user:1 (tag=orders:1) (hash=names field=1)]
//
// An event or an action is its type's name and then its fields that are not zero, as in
// `visited addr=a err="connection refused"`. A list is in [], and a struct or a map in (). A time counts from the
// script's start. A position is SERVER/FILE:OFFSET, or an offset in db/binlog.1. A route is TEMPLATE/HOPS, or
// TEMPLATE/HOPS/WAY, for the rule that has the template. Any rule will do, since the core never reads a query.
//
// The runner answers each action at once, as healthy servers would, and prints those that are not routine. An action
// that comes often under one line is printed once, with a count. The commands:
//
//	rule FIELDS       adds a rules.Rule for the next start. The default is user:{id} and order:{id}.
//	config FIELDS     sets the core.Config for the next start.
//	start             starts a core from the last checkpoint that was saved, or as from=CHECKPOINT says.
//	running           begins with a daemon that started a while ago, and is ready.
//	crash             ends the core. With lose-checkpoint, that goes too.
//	wait DURATION     lets time pass.
//	commit FIELDS     adds a core.Batch to the log, 100 bytes on. numbered=N makes N of each target and
//	                  start. Its plans hold for the later ones too.
//	purge             loses the log. It goes on 100 bytes later, or at state=POSITION.
//	always EVENT      answers so from now on, for the event's addr or for all. A failure with no targets takes all.
//	hold EVENT        leaves such answers to the script. One with no id answers the oldest action.
//	snapshot ADDR     notes a master's records, which are a mark and a stamp.
//	restore ADDR      puts them back, or the one named after ADDR. With no snapshot they go missing.
//	show              prints the saved checkpoint, the marks and readiness, or those of these three that are named.
//	manual TIME       makes a transcript: nothing is answered, filled in or left out, and times count from TIME.
//
// A line that starts with @DURATION first sets the clock, and gives no tick.
package script

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/cachecanal/cachecanal/invalidator/core"
	"github.com/cachecanal/cachecanal/invalidator/rules"
)

const (
	indent = "  "
	// warmUp is how long a daemon that is running has run, besides the waits of its first sweeps.
	warmUp = 10 * time.Second
	// maxSteps bounds the steps at one instant, so that a core which never rests fails its script.
	maxSteps = 10_000
)

var errNoCore = errors.New("no core is running; fix: put start or running before this line")

// runner is the state of one script.
type runner struct {
	codec
	world
	now    time.Time
	manual bool
	// config and nextRules are for the next start.
	config    core.Config
	nextRules []rules.Rule
	starts    int
	core      *core.Core
	output    output
}

// Run runs a script, and returns it with the output that each line gave. So a script passes if it comes back unchanged.
func Run(script string) (string, error) {
	origin := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	r := &runner{codec: newCodec(origin, rules.NewSet()), world: newWorld(), now: origin}
	var text strings.Builder
	for i, line := range strings.Split(strings.TrimSuffix(script, "\n"), "\n") {
		if strings.HasPrefix(line, indent) {
			continue
		}
		text.WriteString(line + "\n")
		if line == "" || line[0] == '#' {
			continue
		}
		if err := r.runLine(line); err != nil {
			return text.String(), fmt.Errorf("line %d: %w", i+1, err)
		}
		text.WriteString(r.output.take())
	}
	return text.String(), nil
}

func (r *runner) runLine(line string) error {
	if timed, ok := strings.CutPrefix(line, "@"); ok {
		at, rest, _ := strings.Cut(timed, " ")
		if err := r.decodeWord(at, reflect.ValueOf(&r.now).Elem()); err != nil {
			return err
		}
		line = rest
	}
	if err := r.command(line); err != nil {
		return err
	}
	return r.runUntil(r.now)
}

func (r *runner) command(line string) (err error) {
	name, rest, _ := strings.Cut(line, " ")
	switch name {
	case "manual":
		r.origin, err = time.Parse(time.RFC3339Nano, rest)
		r.now, r.manual = r.origin, true
		return err
	case "rule":
		return withFields(r, line, func(rule rules.Rule) error {
			r.nextRules = append(r.nextRules, rule)
			return nil
		})
	case "config":
		return withFields(r, line, func(config core.Config) error {
			r.config = config
			return nil
		})
	case "start":
		return withFields(r, line, r.start)
	case "running":
		return r.warmUp()
	case "crash":
		return withFields(r, line, r.crash)
	case "wait":
		wait, err := time.ParseDuration(rest)
		return cmp.Or(err, r.runUntil(r.now.Add(wait)))
	case "commit":
		return withFields(r, line, r.commit)
	case "purge":
		return withFields(r, line, r.purge)
	case "always", "hold":
		return r.setAnswer(rest, name == "hold")
	case "snapshot", "restore":
		r.copyRecords(rest, name == "restore")
		return nil
	case "show":
		return r.show(strings.Fields(cmp.Or(rest, "checkpoint marks readiness")))
	}
	event, err := r.parseEvent(line)
	switch {
	case err != nil:
		return err
	case r.core == nil:
		return errNoCore
	case r.manual:
		r.step(event)
		return nil
	}
	return r.send(event)
}

// withFields runs a command on the fields of its line.
func withFields[T any](r *runner, line string, command func(T) error) error {
	var fields T
	_, group, err := split(line)
	if err := cmp.Or(err, r.decode(group, reflect.ValueOf(&fields).Elem())); err != nil {
		return err
	}
	return command(fields)
}

func (r *runner) parseEvent(line string) (core.Event, error) {
	message, err := r.parse(line)
	event, isEvent := message.(core.Event)
	if err == nil && !isEvent {
		err = fmt.Errorf("%s is an action; fix: indent it", nameOf(message))
	}
	return event, err
}

func (r *runner) compileRules() error {
	if r.nextRules == nil && r.starts == 0 && !r.manual {
		r.nextRules = []rules.Rule{{Table: "shop.users", Keys: []string{"user:{id}"}}, {Table: "shop.orders", Keys: []string{"order:{id}"}}}
	}
	var list []*rules.CompiledRule
	for _, rule := range r.nextRules {
		compiled, err := rule.Compile()
		if err != nil {
			return err
		}
		list = append(list, compiled)
	}
	if list != nil {
		r.rules, r.nextRules = rules.NewSet(list...), nil
	}
	return nil
}

func (r *runner) start(s start) error {
	if err := r.compileRules(); err != nil {
		return err
	}
	r.starts++
	config := r.config
	config.Rules = r.rules
	if r.manual {
		r.core = core.New(r.now, config, s.From)
		return nil
	}
	saved, err := r.load()
	config.Unique = cmp.Or(config.Unique, "run"+strconv.Itoa(r.starts))
	r.core, r.pending, r.stream = core.New(r.now, config, cmp.Or(s.From, saved)), nil, stream{}
	if checked, held := r.answerFor(core.NameChecked{}); !held {
		r.step(checked)
	}
	return err
}

func (r *runner) warmUp() error {
	end := r.now
	r.now = end.Add(-warmUp - 2*r.config.SecondDelete)
	if err := cmp.Or(r.start(start{}), r.runUntil(end)); err != nil {
		return err
	}
	r.output.take()
	return r.core.Status(r.now).NotReady()
}

func (r *runner) crash(c struct{ LoseCheckpoint bool }) error {
	r.core = nil
	if c.LoseCheckpoint {
		r.saved = nil
	}
	return nil
}

func (r *runner) step(event core.Event) {
	for _, action := range r.core.Step(r.now, event) {
		if r.manual {
			r.output.add(r.format(action))
		} else {
			r.carryOut(action)
		}
	}
}

// runUntil gives the core the answers, the batches and the ticks that are due by then.
func (r *runner) runUntil(end time.Time) error {
	for steps := 0; r.core != nil && !r.manual; steps++ {
		if steps > maxSteps {
			return errors.New("the core never comes to rest")
		}
		if event := r.nextAnswer(); event != nil {
			r.step(event)
			continue
		}
		if batch, ok := r.nextBatch(); ok {
			r.step(batch)
			continue
		}
		next := r.core.Wake()
		if !next.After(r.now) {
			r.step(core.Tick{})
			continue
		}
		if r.isStreaming() && r.stream.idleDue.Before(next) {
			next = r.stream.idleDue
		}
		if next.After(end) {
			break
		}
		r.now, steps = next, 0
	}
	r.now = end
	return nil
}
