package lease

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/cachecanal/cachecanal/strategies/lock"
)

// TTL applies the default to a user's TTL and checks it. Thirty seconds outlast the usual stall or reconnection,
// and are how long a dead holder keeps the others waiting.
func TTL(ttl, least time.Duration) (time.Duration, error) {
	if ttl = cmp.Or(ttl, 30*time.Second); ttl < least {
		return 0, fmt.Errorf("a lock timeout of %s is too short: use %s or more, or 0 for the default", ttl, least)
	}
	return ttl, nil
}

// Acquire returns take's result, or ctx's error as soon as ctx ends. A request that is abandoned halfway may still
// win the lock, so take should see each one through and stop between them. A lock that comes too late is released.
func Acquire(ctx context.Context, take func() (lock.Lock, error)) (lock.Lock, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	type result struct {
		held lock.Lock
		err  error
	}
	done := make(chan result)
	go func() {
		held, err := take()
		select {
		case done <- result{held, err}:
		case <-ctx.Done():
			if err == nil {
				_ = held.Unlock(context.WithoutCancel(ctx)) // Nobody is left to tell, and the lock expires anyway.
			}
		}
	}()
	select {
	case r := <-done:
		// A socket that was given ctx's deadline can time out just before ctx does, with an error of its own.
		if deadline, ok := ctx.Deadline(); r.err != nil && ok && !time.Now().Before(deadline) {
			return nil, context.DeadlineExceeded
		}
		return r.held, r.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Abandon releases a lock that nobody will use. If that fails, the lock expires.
func Abandon(grant Grant) {
	ctx, cancel := context.WithTimeout(context.Background(), grant.TTL)
	defer cancel()
	_ = grant.Release(ctx)
}
