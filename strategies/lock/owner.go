package lock

import (
	"context"
	"fmt"
	"sync"

	"github.com/cachecanal/cachecanal/strategies/lock/internal/gate"
)

// Owner makes a Locker reentrant. It gets at once any lock that it already holds, and frees the lock when each of
// those holds has been unlocked. Goroutines that share an Owner share its locks, so make one for each piece of work.
//
// Holds are counted here and not on the server, where a resent command would count twice.
type Owner struct {
	locker Locker
	asking gate.Set

	mu    sync.Mutex
	owned map[string]*owned
}

type owned struct {
	Lock
	holds int
}

// NewOwner returns an Owner that holds nothing yet.
func NewOwner(locker Locker) *Owner { return &Owner{locker: locker, owned: map[string]*owned{}} }

// Lock waits until the owner holds the lock or ctx ends. It returns ErrLost if the owner has lost this lock and has
// not yet unlocked it, since taking it afresh would hide the gap from the outer holds.
func (o *Owner) Lock(ctx context.Context, name string) (Lock, error) {
	leave, err := o.asking.Enter(ctx, name)
	if err != nil {
		return nil, err
	}
	defer leave()
	return o.take(ctx, name, o.locker.Lock)
}

// TryLock is like Lock, but returns ErrHeld where that would wait, even for another call of the same owner.
func (o *Owner) TryLock(ctx context.Context, name string) (Lock, error) {
	if held, err := o.reenter(ctx, name); held != nil || err != nil {
		return held, err
	}
	leave, ok := o.asking.TryEnter(name)
	if !ok {
		return nil, ErrHeld
	}
	defer leave()
	return o.take(ctx, name, o.locker.TryLock)
}

func (o *Owner) take(ctx context.Context, name string, ask asker) (Lock, error) {
	if held, err := o.reenter(ctx, name); held != nil || err != nil {
		return held, err
	}
	held, err := ask(ctx, name)
	if err != nil {
		return nil, err
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.owned[name] = &owned{Lock: held, holds: 1}
	return &hold{owned: o.owned[name], owner: o, name: name}, nil
}

// reenter returns neither a lock nor an error if the owner does not hold this one.
func (o *Owner) reenter(ctx context.Context, name string) (Lock, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	entry := o.owned[name]
	if entry == nil {
		return nil, nil
	}
	if isLost(entry) {
		return nil, fmt.Errorf("re-enter a lock: %w", ErrLost)
	}
	entry.holds++
	return &hold{owned: entry, owner: o, name: name}, nil
}

// hold is one entry into an owned lock. Unlocking it twice counts once.
type hold struct {
	*owned
	owner *Owner
	name  string
	once  sync.Once
	err   error
}

func (h *hold) Unlock(ctx context.Context) error {
	h.once.Do(func() {
		h.owner.mu.Lock()
		h.holds--
		last := h.holds == 0
		if last {
			delete(h.owner.owned, h.name)
		} else if isLost(h) {
			h.err = ErrLost
		}
		h.owner.mu.Unlock()
		if last {
			h.err = h.Lock.Unlock(ctx)
		}
	})
	return h.err
}

// asker is a Locker's Lock or TryLock.
type asker func(ctx context.Context, name string) (Lock, error)

func isLost(held Lock) bool {
	select {
	case <-held.Lost():
		return true
	default:
		return false
	}
}
