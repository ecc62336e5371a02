// Package pause waits in ways that a context can cut short.
package pause

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// For waits for the duration, or returns the context's error as soon as it ends.
func For(ctx context.Context, duration time.Duration) error {
	select {
	case <-time.After(duration):
	case <-ctx.Done():
	}
	return ctx.Err()
}

// Backoff gives pauses that grow, with jitter.
type Backoff struct{ *backoff.ExponentialBackOff }

// NewBackoff returns pauses that double from about first to about longest.
func NewBackoff(first, longest time.Duration) Backoff {
	return Backoff{&backoff.ExponentialBackOff{
		InitialInterval: first, MaxInterval: longest, Multiplier: 2, RandomizationFactor: 0.25,
	}}
}

// Wait waits for the next pause.
func (b Backoff) Wait(ctx context.Context) error { return For(ctx, b.NextBackOff()) }

// Wake tells whoever waits on a channel with a buffer of one that there is work. It never blocks.
func Wake(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
