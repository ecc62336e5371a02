// Package redislock is a lock on one Redis, a Sentinel group, a Cluster or a Ring.
//
// It is exclusive for as long as Redis keeps its key, so it refuses a server that may evict. A failover or a restart
// can still drop the key and admit a second holder before the first notices. The same events would set a counter
// back, so it gives no fencing token. For re-entry, see [lock.NewOwner].
package redislock

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/cachecanal/cachecanal/strategies/internal/filllock"
	"github.com/cachecanal/cachecanal/strategies/lock"
	"github.com/cachecanal/cachecanal/strategies/lock/internal/eviction"
	"github.com/cachecanal/cachecanal/strategies/lock/internal/gate"
	"github.com/cachecanal/cachecanal/strategies/lock/internal/lease"
	"github.com/cachecanal/cachecanal/strategies/lock/internal/wakeup"
)

// A lock is one hash, so it lies in one Cluster slot. Each script can be resent without changing the result.
var (
	// acquire returns 0, or else the milliseconds until the holder's lock expires.
	acquire = eviction.NewScript(`
local owner = redis.call('HGET', KEYS[1], 'owner')
if not owner or owner == ARGV[1] then
	redis.call('HSET', KEYS[1], 'owner', ARGV[1])
	redis.call('PEXPIRE', KEYS[1], ARGV[2])
	return 0
end
if ARGV[3] == '1' then redis.call('HSETNX', KEYS[1], 'awaited', 1) end
local left = redis.call('PTTL', KEYS[1])
if left < 0 then return tonumber(ARGV[2]) end
return left + 1`)

	renew = eviction.NewScript(`
if redis.call('HGET', KEYS[1], 'owner') ~= ARGV[1] then return 0 end
return redis.call('PEXPIRE', KEYS[1], ARGV[2])`)

	// A Cluster sends each message to every node, so release publishes only if somebody waits.
	release = eviction.NewScript(`
local state = redis.call('HMGET', KEYS[1], 'owner', 'awaited')
if state[1] ~= ARGV[1] then return 0 end
redis.call('DEL', KEYS[1])
if state[2] then redis.call('PUBLISH', KEYS[1], '') end
return 1`)
)

// Options configures a Locker. The zero value is the default.
type Options struct {
	// TTL is how long a lock outlives a holder that has gone silent: 30 s by default, and at least 100 ms.
	// A live holder renews it every third of that.
	TTL time.Duration
	// AllowEviction takes locks on a Redis that may evict them, or that does not say. An eviction admits a second
	// holder until the first one's next renewal.
	AllowEviction bool
}

// Locker implements [lock.Locker]. It is safe for concurrent use and needs no closing.
type Locker struct {
	client        redis.UniversalClient
	ttl           time.Duration
	allowEviction bool
	queue         gate.Set
	listeners     sync.Map // from a shard of a Ring, or else nil, to its *wakeup.Listener
}

// New returns a Locker that keeps its locks in client.
func New(client redis.UniversalClient, options Options) (*Locker, error) {
	if client == nil {
		return nil, errors.New("redislock: the client is nil")
	}
	ttl, err := lease.TTL(options.TTL, 100*time.Millisecond)
	if err != nil {
		return nil, err
	}
	return &Locker{client: client, ttl: ttl.Truncate(time.Millisecond), allowEviction: options.AllowEviction}, nil
}

// Key returns the Redis key of the named lock, which is also the channel on which its release is announced.
func Key(name string) string { return "cachecanal:lock:v1:" + lease.Name(name, 100) }

// TryLock takes the lock if it is free, and otherwise returns [lock.ErrHeld].
func (l *Locker) TryLock(ctx context.Context, name string) (lock.Lock, error) {
	return lease.Acquire(ctx, func() (lock.Lock, error) {
		held, _, err := l.attempt(ctx, Key(name), rand.Text(), false)
		return held, err
	})
}

// Lock waits until it holds the lock, ctx ends or Redis fails. It sleeps until the holder's release wakes it, or
// until the holder's lock is due to expire.
func (l *Locker) Lock(ctx context.Context, name string) (lock.Lock, error) {
	return lease.Acquire(ctx, func() (lock.Lock, error) {
		key, owner := Key(name), rand.Text()
		leave, err := l.queue.Enter(ctx, key)
		if err != nil {
			return nil, err
		}
		defer leave()
		held, left, err := l.attempt(ctx, key, owner, true)
		if !errors.Is(err, lock.ErrHeld) {
			return held, err
		}
		listener, err := l.listener(key)
		if err != nil {
			return nil, err
		}
		wake := make(chan struct{}, 1)
		defer listener.Watch(key, wake)()
		for {
			select {
			case <-wake:
			case <-time.After(left):
			case <-ctx.Done():
				return nil, ctx.Err()
			}
			if held, left, err = l.attempt(ctx, key, owner, true); !errors.Is(err, lock.ErrHeld) {
				return held, err
			}
		}
	})
}

// attempt asks once. With lock.ErrHeld it returns the time until the holder's lock expires.
func (l *Locker) attempt(ctx context.Context, key, owner string, waiting bool) (lock.Lock, time.Duration, error) {
	guarded := !l.allowEviction && !filllock.Is(ctx)
	run := func(ctx context.Context, script eviction.Script, guarded bool) (int64, error) {
		return script.Run(ctx, l.client, guarded, key, owner, l.ttl.Milliseconds(), waiting)
	}
	extend := func(ctx context.Context, guarded bool) error {
		// A dead connection must leave time to try another.
		ctx, cancel := context.WithTimeout(ctx, l.ttl/4)
		defer cancel()
		renewed, err := run(ctx, renew, guarded)
		if errors.Is(err, lock.ErrEviction) {
			return fmt.Errorf("%w: %w", lock.ErrLost, err)
		} else if err == nil && renewed == 0 {
			return fmt.Errorf("%w: its key is gone from Redis", lock.ErrLost)
		}
		return err
	}
	grant := lease.Grant{
		Asked: time.Now(),
		TTL:   l.ttl,
		Renew: func(ctx context.Context) error { return extend(ctx, guarded) },
		// A key that is still there was not evicted, whatever the policy is by now.
		Check: func(ctx context.Context) error { return extend(ctx, false) },
		Release: func(ctx context.Context) error {
			_, err := run(ctx, release, false)
			return err
		},
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), l.ttl)
	defer cancel()
	left, err := run(ctx, acquire, guarded)
	if err != nil {
		go lease.Abandon(grant) // It may be only the reply that was lost.
		return nil, 0, fmt.Errorf("take a lock in Redis: %w", err)
	}
	if left > 0 {
		return nil, time.Duration(left) * time.Millisecond, lock.ErrHeld
	}
	held, err := lease.Start(grant)
	return held, 0, err
}

// listener returns the one that hears key's releases. A Cluster passes messages between nodes; a Ring does not.
func (l *Locker) listener(key string) (*wakeup.Listener, error) {
	client := l.client
	var shard *redis.Client
	if ring, ok := client.(*redis.Ring); ok {
		var err error
		if shard, err = ring.GetShardClientForKey(key); err != nil {
			return nil, fmt.Errorf("wait for a lock in Redis: %w", err)
		}
		client = shard
	}
	listener, _ := l.listeners.LoadOrStore(shard, wakeup.New(client))
	return listener.(*wakeup.Listener), nil
}
