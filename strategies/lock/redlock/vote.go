package redlock

import (
	"context"
	"errors"
	"time"

	redsyncredis "github.com/go-redsync/redsync/v4/redis"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/redis/go-redis/v9"
)

// claim is a SET NX that can be resent: the plain one would report our own key as someone else's.
var claim = redis.NewScript(`
local owner = redis.call('GET', KEYS[1])
if owner and owner ~= ARGV[1] then return 0 end
redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
return 1`)

var errLeftOut = errors.New("left out after an earlier failure")

// vote is redsync's pool, and its connection, for one master in one attempt.
//
// redsync returns at the first majority, so that a slow master costs no time, and cancels the other requests.
// Here they run on, or the lock would rest on a bare majority. Each later request waits for the claim, or a claim
// could land after its own release and block that master for a whole TTL.
type vote struct {
	master  *master
	leftOut bool
	claimed chan struct{}
}

// newVotes leaves out the masters that are down, unless the rest would be too few.
func newVotes(masters []*master, spare int) []redsyncredis.Pool {
	votes, down := make([]*vote, len(masters)), 0
	for i, m := range masters {
		votes[i] = &vote{master: m, leftOut: m.down.Load(), claimed: make(chan struct{})}
		if votes[i].leftOut {
			m.missed.Store(true)
			down++
		}
	}
	pools := make([]redsyncredis.Pool, len(votes))
	for i, v := range votes {
		v.leftOut = v.leftOut && down <= spare
		pools[i] = v
	}
	return pools
}

func (v *vote) Get(context.Context) (redsyncredis.Conn, error) {
	if v.leftOut {
		return nil, errLeftOut
	}
	return conn{vote: v}, nil
}

type conn struct {
	redsyncredis.Conn // nil: taking, extending and releasing use only the methods below
	vote              *vote
}

func (c conn) SetNX(key, owner string, ttl time.Duration) (won bool, err error) {
	defer close(c.vote.claimed)
	err = c.vote.master.do(func(ctx context.Context) (err error) {
		won, err = claim.Run(ctx, c.vote.master.client, []string{key}, owner, ttl.Milliseconds()).Bool()
		return err
	})
	return won, err
}

func (c conn) Eval(script *redsyncredis.Script, keysAndArgs ...any) (reply any, err error) {
	<-c.vote.claimed
	err = c.vote.master.do(func(ctx context.Context) error {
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
