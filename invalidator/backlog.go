package invalidator

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cachecanal/cachecanal/internal/pause"
	"github.com/cachecanal/cachecanal/internal/trouble"
)

// Queue holds deletes for a consumer that retries them until they succeed.
type Queue interface {
	// Publish returns nil only once the keys are stored durably. It is never given one longer than MaxQueuedKey.
	Publish(ctx context.Context, keys []string) error
	// Drained reports whether everything published before the call has been dealt with.
	Drained(ctx context.Context) (bool, error)
}

const (
	// MaxQueuedKey is the longest key that goes to the [Queue]. A longer one is retried in place.
	MaxQueuedKey = 256 << 10
	// maxWaitingBytes bounds each place where keys wait in memory.
	maxWaitingBytes = 16 << 20
	drainPollPeriod = 500 * time.Millisecond
)

// backlog holds the keys that Redis did not delete, and the checkpoint with them, until Redis or the queue has them.
type backlog struct {
	*Invalidator
	wake chan struct{}

	mu      sync.Mutex
	arrived []string
	held    *entry
	// count and bytes include the keys that are being retried.
	count, bytes int
	// queued is set while the queue may have our jobs, and queuedFloor is the progress before the first of them.
	queued      bool
	queuedFloor progress
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// awaitRoom blocks while size is at the bound. That is rare and lasts long, so it polls.
func awaitRoom(ctx context.Context, size func() int) error {
	for size() >= maxWaitingBytes {
		if err := pause.For(ctx, 5*time.Millisecond); err != nil {
			return err
		}
	}
	return nil
}

// delete deletes the keys, and keeps those that fail. The caller has a hold on e, and has waited for room.
func (b *backlog) delete(ctx context.Context, keys []string, e *entry) {
	failed := b.Cache.DeleteUnlessDown(ctx, keys)
	if len(failed) == 0 {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, key := range failed {
		b.arrived = append(b.arrived, strings.Clone(key)) // It shares its memory with its whole batch.
	}
	b.held = b.ledger.keepOldest(b.held, b.ledger.hold(e))
	b.count, b.bytes = b.count+len(failed), b.bytes+keyBytes(failed)
	signal(b.wake)
}

func (b *backlog) size() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.bytes
}

func (b *backlog) run(ctx context.Context) {
	backoff := pause.NewBackoff(50*time.Millisecond, time.Second)
	var keys []string
	var held *entry
	queueTrouble := trouble.New(b.Logger, "Kafka does not take failed deletes; holding the checkpoint and retrying in place",
		"Kafka takes failed deletes again")
	for ctx.Err() == nil {
		b.mu.Lock()
		keys, held = append(keys, b.arrived...), b.ledger.keepOldest(held, b.held)
		b.arrived, b.held = nil, nil
		b.mu.Unlock()
		if len(keys) == 0 {
			b.idle(ctx)
			continue
		}

		count, size := len(keys), keyBytes(keys)
		if keys = b.Cache.Retry(ctx, keys); len(keys) > 0 && b.Queue != nil {
			var err error
			if keys, err = b.publish(ctx, keys); ctx.Err() == nil {
				queueTrouble.Set(err)
			}
		}
		b.mu.Lock()
		b.count, b.bytes = b.count-count+len(keys), b.bytes-size+keyBytes(keys)
		b.mu.Unlock()
		if len(keys) > 0 {
			_ = backoff.Wait(ctx)
			continue
		}
		b.ledger.release(held)
		keys, held = nil, nil
		backoff.Reset()
	}
}

// publish returns the keys that the queue does not have.
func (b *backlog) publish(ctx context.Context, keys []string) ([]string, error) {
	tooLong := func(key string) bool { return len(key) > MaxQueuedKey }
	if fitting := slices.DeleteFunc(slices.Clone(keys), tooLong); len(fitting) > 0 {
		if err := b.Queue.Publish(ctx, fitting); err != nil {
			return keys, err
		}
		b.mu.Lock()
		defer b.mu.Unlock()
		if !b.queued {
			b.queued, b.queuedFloor = true, b.ledger.done()
		}
	}
	return slices.DeleteFunc(keys, func(key string) bool { return !tooLong(key) }), nil
}

// idle waits for work, and meanwhile finds out whether the queue has drained. Only this goroutine publishes.
func (b *backlog) idle(ctx context.Context) {
	select {
	case <-b.wake:
	case <-ctx.Done():
	case <-time.After(drainPollPeriod):
		if _, queued := b.queueFloor(); queued && len(b.Cache.Down()) == 0 {
			// An error leaves the mark where it is, which is safe.
			if drained, _ := b.Queue.Drained(ctx); drained {
				b.Logger.Info("the deletes that waited in Kafka are done")
				b.mu.Lock()
				defer b.mu.Unlock()
				b.queued = false
			}
		}
	}
}

func (b *backlog) queueFloor() (floor progress, queued bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.queuedFloor, b.queued
}
