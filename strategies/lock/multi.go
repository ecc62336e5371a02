package lock

import (
	"context"
	"errors"
	"slices"
	"sync"
)

// Multi is several locks held together. It implements Lock, and is lost as soon as any of them is.
type Multi struct {
	names []string
	parts []Lock
	lost  chan struct{}
	lose  func()
}

// All waits until it holds every named lock. On an error it holds none. It takes them in sorted order, so calls
// cannot deadlock with each other, however their names overlap.
func All(ctx context.Context, locker Locker, names ...string) (*Multi, error) {
	for {
		m, err := takeAll(ctx, locker.Lock, names)
		if !errors.Is(err, errLostEarlier) {
			return m, err
		}
	}
}

// TryAll takes every named lock if all are free, and otherwise none, returning ErrHeld.
func TryAll(ctx context.Context, locker Locker, names ...string) (*Multi, error) {
	return takeAll(ctx, locker.TryLock, names)
}

var errLostEarlier = errors.New("one lock was lost while another was being taken")

func takeAll(ctx context.Context, ask asker, names []string) (*Multi, error) {
	if len(names) == 0 {
		return nil, errors.New("a multi-lock needs at least one name")
	}
	m := &Multi{names: slices.Compact(slices.Sorted(slices.Values(names))), lost: make(chan struct{})}
	m.lose = sync.OnceFunc(func() { close(m.lost) })
	for _, name := range m.names {
		part, err := ask(ctx, name)
		if err != nil {
			_ = m.Unlock(ctx) // Nothing was guarded yet, and a release goes on after ctx has ended.
			return nil, err
		}
		m.parts = append(m.parts, part)
		go func() {
			select {
			case <-part.Lost():
				m.lose()
			case <-m.lost:
			}
		}()
	}
	if isLost(m) {
		_ = m.Unlock(ctx)
		return nil, errLostEarlier
	}
	return m, nil
}

// Unlock releases every lock, even if some fail, and joins their errors.
func (m *Multi) Unlock(ctx context.Context) error {
	m.lose()
	var failures []error
	for _, part := range slices.Backward(m.parts) {
		failures = append(failures, part.Unlock(ctx))
	}
	return errors.Join(failures...)
}

// Lost is closed once any of the locks can no longer be shown to be held.
func (m *Multi) Lost() <-chan struct{} {
	// After a pause, the caller can get here before the goroutines that watch the parts.
	if slices.ContainsFunc(m.parts, isLost) {
		m.lose()
	}
	return m.lost
}

// Token gives none, because no one number orders the holders of overlapping sets. Use TokenOf.
func (m *Multi) Token() (token uint64, ok bool) { return 0, false }

// TokenOf returns the fencing token of one of the locks, if its backend gives one.
func (m *Multi) TokenOf(name string) (token uint64, ok bool) {
	if i, found := slices.BinarySearch(m.names, name); found {
		return m.parts[i].Token()
	}
	return 0, false
}
