package strategies

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"
)

// Runtime is time, chance and concurrency. A strategy that gets all three from here, and has no goroutine, channel
// or clock of its own, can be run and replayed by the simulator.
type Runtime interface {
	// Now returns the current time.
	Now() time.Time
	// Sleep waits for d, or returns ctx's error.
	Sleep(ctx context.Context, d time.Duration) error
	// Go runs f in the background.
	Go(f func())
	// AfterFunc runs f in the background after d, unless stop is called first.
	AfterFunc(d time.Duration, f func()) (stop func())
	// NewSignal returns a signal that has not fired.
	NewSignal() Signal
	// Uint64 returns a random number.
	Uint64() uint64
}

// Signal is something that happens once.
type Signal interface {
	// Fire wakes everyone who waits, now or later. It may be called again.
	Fire()
	// Wait reports whether the signal fired before ctx ended or limit passed.
	Wait(ctx context.Context, limit time.Duration) bool
}

type systemRuntime struct{}

func (systemRuntime) Now() time.Time { return time.Now() }

func (systemRuntime) Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (systemRuntime) Go(f func()) { go f() }

func (systemRuntime) AfterFunc(d time.Duration, f func()) func() {
	timer := time.AfterFunc(d, f)
	return func() { timer.Stop() }
}

func (systemRuntime) NewSignal() Signal { return &systemSignal{fired: make(chan struct{})} }

func (systemRuntime) Uint64() uint64 { return rand.Uint64() }

type systemSignal struct {
	once  sync.Once
	fired chan struct{}
}

func (s *systemSignal) Fire() { s.once.Do(func() { close(s.fired) }) }

func (s *systemSignal) Wait(ctx context.Context, limit time.Duration) bool {
	select {
	case <-s.fired:
		return true
	case <-time.After(limit):
	case <-ctx.Done():
	}
	return false
}
