// Package redlock is a lock on a majority of independent Redis masters, built on redsync.
//
// It outlives the loss of a minority of them, provided that a master which lost its data stays down for one TTL.
// It refuses masters that may evict. They share no counter, so it gives no fencing token.
package redlock

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/go-redsync/redsync/v4"
	"github.com/redis/go-redis/v9"

	"github.com/cachecanal/cachecanal/strategies/internal/filllock"
	"github.com/cachecanal/cachecanal/strategies/lock"
	"github.com/cachecanal/cachecanal/strategies/lock/internal/gate"
	"github.com/cachecanal/cachecanal/strategies/lock/internal/lease"
	"github.com/cachecanal/cachecanal/strategies/lock/internal/wakeup"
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
	masters       []*master
	ttl           time.Duration
	allowEviction bool
	queue         gate.Set
}

// New returns a Locker on three or more masters that do not replicate each other.
func New(masters []*redis.Client, options Options) (*Locker, error) {
	if len(masters) < 3 {
		return nil, fmt.Errorf("redlock: %d masters cannot spare one: give 3 or more, or use redislock", len(masters))
	}
	ttl, err := lease.TTL(options.TTL, 100*time.Millisecond)
	if err != nil {
		return nil, err
	}
	l := &Locker{ttl: ttl.Truncate(time.Millisecond), allowEviction: options.AllowEviction}
	seen := map[string]bool{}
	for i, client := range masters {
		if client == nil {
			return nil, fmt.Errorf("redlock: master %d is nil", i)
		}
		addr := client.Options().Addr
		if seen[addr] {
			return nil, fmt.Errorf("redlock: %s is listed twice: each master must be a server of its own", addr)
		}
		seen[addr] = true
		l.masters = append(l.masters, &master{client: client, listener: wakeup.New(client), timeout: ttl / 4})
	}
	return l, nil
}

// Key returns the named lock's key on each master, which is also the channel on which its release is announced.
func Key(name string) string { return "cachecanal:redlock:v1:" + lease.Name(name, 100) }

// TryLock takes the lock if it is free, and otherwise returns [lock.ErrHeld]. Callers that try at the same moment
// can split the vote, and then all of them get that error.
func (l *Locker) TryLock(ctx context.Context, name string) (lock.Lock, error) {
	return lease.Acquire(ctx, func() (lock.Lock, error) { return l.attempt(ctx, Key(name)) })
}

// Lock waits until it holds the lock, ctx ends or a majority of the masters fail. A release wakes it. Nothing
// announces a split vote or an expiry, so it also tries again after random delays that grow to about a second.
func (l *Locker) Lock(ctx context.Context, name string) (lock.Lock, error) {
	return lease.Acquire(ctx, func() (lock.Lock, error) {
		key := Key(name)
		leave, err := l.queue.Enter(ctx, key)
		if err != nil {
			return nil, err
		}
		defer leave()
		if held, err := l.attempt(ctx, key); !errors.Is(err, lock.ErrHeld) {
			return held, err
		}
		wake := make(chan struct{}, 1)
		for _, m := range l.masters {
			defer m.listener.Watch(key, wake)()
		}
		delay := backoff.ExponentialBackOff{
			InitialInterval: 2 * time.Millisecond, MaxInterval: time.Second, Multiplier: 2, RandomizationFactor: 0.5,
		}
		for {
			select {
			case <-wake:
				delay.Reset()
			case <-time.After(delay.NextBackOff()):
			case <-ctx.Done():
				return nil, ctx.Err()
			}
			if held, err := l.attempt(ctx, key); !errors.Is(err, lock.ErrHeld) {
				return held, err
			}
		}
	})
}

func (l *Locker) attempt(ctx context.Context, key string) (lock.Lock, error) {
	spare, guarded := (len(l.masters)-1)/2, !l.allowEviction && !filllock.Is(ctx)
	votes := newVotes(l.masters, spare, guarded)
	mutex := redsync.New(votes.pools()...).NewMutex(key, redsync.WithExpiry(l.ttl), redsync.WithFailFast(true))
	extend := func(ctx context.Context) error {
		renewed, err := mutex.ExtendContext(ctx)
		if renewed {
			return nil
		}
		if _, gone := errors.AsType[*redsync.ErrTaken](err); gone {
			return fmt.Errorf("%w: its key is gone from most of the masters", lock.ErrLost)
		}
		if errors.Is(err, lock.ErrEviction) {
			return fmt.Errorf("%w: %w", lock.ErrLost, err)
		}
		return errors.Join(redsync.ErrExtendFailed, err)
	}
	grant := lease.Grant{
		Asked: time.Now(),
		TTL:   l.ttl,
		Renew: func(ctx context.Context) error { return extend(context.WithValue(ctx, renewal{}, true)) },
		Check: extend,
		Release: func(ctx context.Context) error {
			_, err := mutex.UnlockContext(ctx)
			for _, m := range l.masters {
				go m.announce(key)
			}
			// A key that is already gone is no failure: the release may have been resent.
			if unreachable(err) > spare {
				return err
			}
			return nil
		},
	}
	err := mutex.TryLock()
	// The other masters would be enough, but then the lock could not spare one, and nobody would know.
	if refusal := votes.refusal(min(l.ttl/10, maxVetting)); refusal != nil {
		if err == nil {
			lease.Abandon(grant)
		}
		return nil, fmt.Errorf("take a lock on %d Redis masters: %w", len(votes), refusal)
	}
	if refused(err) && unreachable(err) <= spare {
		return nil, lock.ErrHeld
	} else if err != nil {
		return nil, fmt.Errorf("take a lock on a majority of %d Redis masters: %w", len(votes), err)
	}
	return lease.Start(grant)
}

// refused reports whether any master answered that someone else has the key.
func refused(err error) bool {
	_, byMost := errors.AsType[*redsync.ErrTaken](err)
	_, byOne := errors.AsType[*redsync.ErrNodeTaken](err)
	return byMost || byOne
}

// unreachable counts the masters that failed, in the tree of errors that redsync joins.
func unreachable(err error) (count int) {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		for _, part := range joined.Unwrap() {
			count += unreachable(part)
		}
	} else if _, failed := errors.AsType[*redsync.RedisError](err); failed {
		count++
	}
	return count
}
