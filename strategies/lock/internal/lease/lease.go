// Package lease holds what the lock backends share: the watchdog, the signal of loss, and safe cancellation.
package lease

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/cachecanal/cachecanal/strategies/lock"
)

// Grant is a lock that a server has just given. Its functions are called one at a time.
type Grant struct {
	// Asked is when the winning request was sent. The server's count cannot have begun before that.
	Asked time.Time
	// TTL is how long the server keeps the lock after a request, at least.
	TTL time.Duration
	// Every is the time between renewals. Zero means a third of TTL, so that one can fail without harm.
	Every time.Duration
	// Token is the fencing token, or zero for none.
	Token uint64
	// Renew restarts the TTL. An error that wraps lock.ErrLost is final; after any other it is called again.
	Renew func(context.Context) error
	// Check is a cheaper Renew that need not restart the TTL. It may be nil.
	Check func(context.Context) error
	// Release frees the lock if it is still ours. It is called exactly once.
	Release func(context.Context) error
}

// Start keeps a grant alive until it is unlocked or lost. It never returns a lock that is about to lapse.
func Start(grant Grant) (lock.Lock, error) {
	l := &lease{
		grant: grant, renewed: grant.Asked,
		lost: make(chan struct{}), unlocked: make(chan struct{}), released: make(chan struct{}),
	}
	if time.Since(grant.Asked) > grant.TTL/3 {
		l.renewed = time.Now()
		err := l.call(grant.Renew)
		if err == nil && l.left() <= 0 {
			err = context.DeadlineExceeded
		}
		if err != nil {
			Abandon(grant)
			return nil, fmt.Errorf("confirm a lock that was slow to come: %w", err)
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.alarm = time.AfterFunc(l.left(), func() { l.Lost() })
	go l.watch()
	return l, nil
}

type lease struct {
	grant                    Grant
	lost, unlocked, released chan struct{}
	outcome                  error // set before released is closed

	mu      sync.Mutex
	renewed time.Time   // when the last successful request was sent; only watch writes it
	alarm   *time.Timer // closes lost on time even while a renewal hangs
	ended   bool
	loss    error // why it ended, unless by Unlock
}

func (l *lease) Token() (uint64, bool) { return l.grant.Token, l.grant.Token != 0 }

// Lost reads the clock itself, because a process that wakes from a pause can get here before the alarm rings.
func (l *lease) Lost() <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lapse()
	return l.lost
}

func (l *lease) Unlock(ctx context.Context) error {
	l.mu.Lock()
	l.lapse()
	l.end(nil)
	l.letGo()
	loss := l.loss
	l.mu.Unlock()
	if loss != nil {
		return loss // The server may be out of reach, so the release is not awaited.
	}
	select {
	case <-l.released:
		return l.outcome
	case <-ctx.Done():
		return fmt.Errorf("the lock is still being released: %w", ctx.Err())
	}
}

// left is how much longer the lock can be shown to be held. The last tenth of the TTL is given up, to allow for
// clocks that run at different rates and for the holder to stop.
func (l *lease) left() time.Duration {
	return time.Until(l.renewed.Add(l.grant.TTL - l.grant.TTL/10))
}

func (l *lease) lapse() {
	if !l.ended && l.left() <= 0 {
		l.end(fmt.Errorf("%w: it was not renewed in time", lock.ErrLost))
	}
}

func (l *lease) end(loss error) {
	if !l.ended {
		l.ended, l.loss = true, loss
		l.alarm.Stop()
		close(l.lost)
	}
}

func (l *lease) call(request func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), l.grant.TTL)
	defer cancel()
	return request(ctx)
}

func (l *lease) watch() {
	defer close(l.released)
	l.renewUntilEnded()
	l.mu.Lock()
	loss := l.loss
	l.mu.Unlock()
	if loss != nil {
		// The holder has the rest of the TTL to stop. Then the lock is freed even if Unlock never comes.
		select {
		case <-l.unlocked:
		case <-time.After(time.Until(l.renewed.Add(l.grant.TTL))):
		}
		Abandon(l.grant)
		return
	}
	// A release that is resent finds the lock gone, so its reply cannot tell a loss from a success. Asking first
	// can: the work is over, and a lock that is ours now was ours throughout.
	check := l.grant.Check
	if check == nil {
		check = l.grant.Renew
	}
	checked := l.call(check)
	if err := l.call(l.grant.Release); errors.Is(checked, lock.ErrLost) {
		l.outcome = checked
	} else if err != nil {
		l.outcome = fmt.Errorf("release the lock, which will be freed later: %w", err)
	}
}

func (l *lease) renewUntilEnded() {
	every := cmp.Or(l.grant.Every, l.grant.TTL/3)
	for next := l.renewed.Add(every); ; {
		select {
		case <-l.lost:
			return
		case <-time.After(time.Until(next)):
		}
		// Giving up on a request can close its connection and so free the lock. That must come after the alarm.
		ctx, cancel := context.WithDeadline(context.Background(), l.renewed.Add(l.grant.TTL))
		asked := time.Now()
		err := l.grant.Renew(ctx)
		cancel()

		l.mu.Lock()
		l.lapse()
		switch {
		case errors.Is(err, lock.ErrLost):
			l.end(err)
		case err != nil:
			next = time.Now().Add(every / 10)
		case !l.ended:
			l.renewed, next = asked, asked.Add(every)
			l.alarm.Reset(l.left())
		}
		ended := l.ended
		l.mu.Unlock()
		if ended {
			return
		}
	}
}

// Lose ends a lock that Start returned, for a backend that is about to drop its connection, and releases it.
func Lose(held lock.Lock, loss error) {
	l := held.(*lease)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.end(loss)
	l.letGo()
}

func (l *lease) letGo() {
	select {
	case <-l.unlocked:
	default:
		close(l.unlocked)
	}
}
