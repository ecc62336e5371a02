// Package lock defines the interface that every distributed lock implements. Each backend is a subpackage.
package lock

import (
	"context"
	"errors"
)

// ErrHeld is returned by TryLock when someone else holds the lock.
var ErrHeld = errors.New("the lock is held by someone else")

// ErrLost is returned by Unlock when the lock had already been lost, so the work it guarded may have overlapped
// with another holder's.
var ErrLost = errors.New("the lock was lost before it was released")

// ErrEviction is returned instead of a lock by a Redis that may evict it, or that does not say whether it may.
var ErrEviction = errors.New("the server may evict a held lock")

// Locker takes locks by name. The context bounds the attempt only: a lock outlives it.
type Locker interface {
	// Lock waits until it holds the lock or ctx ends.
	Lock(ctx context.Context, name string) (Lock, error)
	// TryLock takes the lock if it is free, and otherwise returns ErrHeld without waiting.
	TryLock(ctx context.Context, name string) (Lock, error)
}

// Lock is a lock that is held.
type Lock interface {
	// Unlock releases the lock.
	Unlock(ctx context.Context) error
	// Lost is closed once the lock can no longer be shown to be held.
	Lost() <-chan struct{}
	// Token returns a fencing token, which is larger for each later holder, if the backend can give a true one.
	Token() (token uint64, ok bool)
}
