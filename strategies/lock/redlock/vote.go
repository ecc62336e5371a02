package redlock

import (
	"context"
	"errors"
	"time"

	redsyncredis "github.com/go-redsync/redsync/v4/redis"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"

	"github.com/cachecanal/cachecanal/strategies/lock"
	"github.com/cachecanal/cachecanal/strategies/lock/internal/eviction"
)

// claim is a SET NX that can be resent: the plain one would report our own key as someone else's.
var claim = eviction.NewScript(`
local owner = redis.call('GET', KEYS[1])
if owner and owner ~= ARGV[1] then return 0 end
redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
return 1`)

// maxVetting is the longest that one attempt waits to hear whether a slow master evicts.
const maxVetting = time.Second

var errLeftOut = errors.New("left out after an earlier failure")

// vote is redsync's pool, and its connection, for one master in one attempt.
//
// redsync returns at the first majority, so that a slow master costs no time, and cancels the other requests.
// Here they run on, or the lock would rest on a bare majority. Each later request waits for the claim, or a claim
// could land after its own release and block that master for a whole TTL.
type vote struct {
	master  *master
	leftOut bool
	// guarded is set when a master that may evict must refuse.
	guarded bool
	claimed chan struct{}
	// refusal is set before claimed is closed.
	refusal error
}

type votes []*vote

// newVotes leaves out the masters that are down, unless the rest would be too few.
func newVotes(masters []*master, spare int, guarded bool) votes {
	all, down := make(votes, len(masters)), 0
	for i, m := range masters {
		all[i] = &vote{master: m, leftOut: m.down.Load(), guarded: guarded, claimed: make(chan struct{})}
		if all[i].leftOut {
			m.missed.Store(true)
			down++
		}
	}
	for _, v := range all {
		v.leftOut = v.leftOut && down <= spare
	}
	return all
}

func (all votes) pools() []redsyncredis.Pool {
	pools := make([]redsyncredis.Pool, len(all))
	for i, v := range all {
		pools[i] = v
	}
	return pools
}

// refusal returns the error of a master that may evict. It waits only for those that are new or refused last time,
// and for a silent one only once.
func (all votes) refusal(patience time.Duration) error {
	for _, v := range all {
		if !v.guarded || v.leftOut || v.master.vetted.Load() {
			continue
		}
		select {
		case <-v.claimed:
			if v.refusal != nil {
				return v.refusal
			}
		case <-time.After(patience):
			v.master.vetted.Store(true)
		}
	}
	return nil
}

// renewal marks the context of a renewal, whose script redsync sends as it does a release's.
type renewal struct{}

func (v *vote) Get(ctx context.Context) (redsyncredis.Conn, error) {
	if v.leftOut {
		return nil, errLeftOut
	}
	return conn{vote: v, renews: ctx.Value(renewal{}) != nil}, nil
}

type conn struct {
	redsyncredis.Conn // nil: taking, extending and releasing use only the methods below
	vote              *vote
	renews            bool
}

func (c conn) SetNX(key, owner string, ttl time.Duration) (bool, error) {
	v := c.vote
	defer close(v.claimed)
	var won int64
	err := v.master.do(func(ctx context.Context) (err error) {
		won, err = claim.Run(ctx, v.master.client, v.guarded, key, owner, ttl.Milliseconds())
		return err
	})
	if errors.Is(err, lock.ErrEviction) {
		v.refusal = err
	}
	if v.guarded {
		v.master.vetted.Store(v.refusal == nil)
	}
	return won == 1, err
}

func (c conn) Eval(script *redsyncredis.Script, keysAndArgs ...any) (reply any, err error) {
	<-c.vote.claimed
	err = c.vote.master.do(func(ctx context.Context) error {
		if c.renews && c.vote.guarded {
			reply, err = eviction.NewScript(script.Src).Run(ctx, c.vote.master.client, true, keysAndArgs[0].(string), keysAndArgs[1:]...)
			return err
		}
		plain, err := goredis.NewPool(c.vote.master.client).Get(ctx)
		if err != nil {
			return err
		}
		defer plain.Close()
		reply, err = plain.Eval(script, keysAndArgs...)
		return err
	})
	return reply, err
}

func (conn) Close() error { return nil }
