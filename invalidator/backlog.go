package invalidator

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cachecanal/cachecanal/internal/pause"
	"github.com/cachecanal/cachecanal/internal/trouble"
	"github.com/cachecanal/cachecanal/invalidator/redisstore"
	"github.com/cachecanal/cachecanal/invalidator/rules"
	"github.com/cachecanal/cachecanal/invalidator/target"
)

// Queue holds deletes for a consumer that retries them until they succeed.
type Queue interface {
	// Publish returns nil only once the keys are stored durably. It is never given one longer than MaxQueuedKey.
	Publish(ctx context.Context, keys []target.Target) error
	// Backlog reports whether everything published before the call has been dealt with.
	Backlog(ctx context.Context) (jobs int64, drained bool, err error)
}

const (
	// MaxQueuedKey is the longest key that goes to the [Queue]. A longer one is retried in place.
	MaxQueuedKey = 256 << 10
	// maxWaitingBytes bounds each place where keys wait in memory.
	maxWaitingBytes = 16 << 20
	drainPollPeriod = 500 * time.Millisecond
	// strandedAfter is how long jobs wait in a queue that cannot be reached, while Redis can. It outlasts an election.
	strandedAfter = 30 * time.Second
)

// backlog holds the keys that Redis did not delete, and the checkpoint with them, until Redis or the queue has them.
type backlog struct {
	*Invalidator
	wake chan struct{}
	// unreachableSince is when the queue last answered. Only run's goroutine uses it.
	unreachableSince time.Time

	mu      sync.Mutex
	arrived []target.Target
	held    *entry
	// count and bytes include the keys that are being retried.
	count, bytes int
	// queued is set while the queue may have our jobs, and queuedFloor is the progress before the first of them.
	queued      bool
	queuedFloor progress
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

// delete deletes the event's keys, and keeps those that fail. The caller has a hold on e, and has waited for room.
func (b *backlog) delete(ctx context.Context, event Event, e *entry) {
	failures, _ := b.Cache.DeleteWith(ctx, event.Keys, redisstore.DeleteOptions{SkipDown: true})
	failed := failures.Targets()
	event.Failed = failed
	if b.Observe(event); len(failed) == 0 {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, key := range failed {
		key.Text = strings.Clone(key.Text)
		b.arrived = append(b.arrived, key) // It shares its memory with its whole batch.
	}
	b.held = b.ledger.keepOldest(b.held, b.ledger.hold(e))
	b.count, b.bytes = b.count+len(failed), b.bytes+target.Bytes(failed)
	pause.Wake(b.wake)
}

func (b *backlog) size() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.bytes
}

func (b *backlog) run(ctx context.Context) {
	backoff := pause.NewBackoff(50*time.Millisecond, time.Second)
	var keys []target.Target
	var held *entry
	queueTrouble := trouble.New(b.Logger, "Kafka does not take failed deletes; holding the checkpoint and retrying in place",
		"no failed delete holds the checkpoint any more")
	for ctx.Err() == nil {
		b.mu.Lock()
		keys, held = append(keys, b.arrived...), b.ledger.keepOldest(held, b.held)
		b.arrived, b.held = nil, nil
		b.mu.Unlock()
		if len(keys) == 0 {
			b.idle(ctx)
			continue
		}

		count, size := len(keys), target.Bytes(keys)
		failures, _ := b.Cache.DeleteWith(ctx, keys, redisstore.DeleteOptions{SkipDown: true})
		failed := failures.Targets()
		if len(failed) < len(keys) {
			b.Observe(Event{Kind: EventRetried, Keys: keys, Failed: failed})
		}
		if keys = failed; len(keys) > 0 && b.Queue != nil {
			var err error
			if keys, err = b.publish(ctx, keys); ctx.Err() == nil {
				queueTrouble.Set(err)
			}
		}
		b.mu.Lock()
		b.count, b.bytes = b.count-count+len(keys), b.bytes-size+target.Bytes(keys)
		b.mu.Unlock()
		if len(keys) > 0 {
			_ = backoff.Wait(ctx)
			continue
		}
		b.ledger.release(held)
		queueTrouble.Set(nil)
		keys, held = nil, nil
		backoff.Reset()
	}
}

// publish returns the keys that the queue does not have.
func (b *backlog) publish(ctx context.Context, keys []target.Target) ([]target.Target, error) {
	tooLong := func(key target.Target) bool { return len(key.Text) > MaxQueuedKey }
	if fitting := slices.DeleteFunc(slices.Clone(keys), tooLong); len(fitting) > 0 {
		if err := b.Queue.Publish(ctx, fitting); err != nil {
			return keys, err
		}
		b.unreachableSince = time.Time{}
		b.Observe(Event{Kind: EventQueued, Keys: fitting})
		b.mu.Lock()
		defer b.mu.Unlock()
		if !b.queued {
			b.queued, b.queuedFloor = true, b.ledger.done()
		}
	}
	return slices.DeleteFunc(slices.Clone(keys), func(key target.Target) bool { return !tooLong(key) }), nil
}

// idle waits for work, and meanwhile finds out whether the queue has drained. Only this goroutine publishes.
func (b *backlog) idle(ctx context.Context) {
	select {
	case <-b.wake:
	case <-ctx.Done():
	case <-time.After(drainPollPeriod):
		if _, queued := b.queueFloor(); !queued || len(b.Cache.Down()) > 0 {
			b.unreachableSince = time.Time{}
		} else if b.queueIsDone(ctx) {
			b.unreachableSince = time.Time{}
			b.mu.Lock()
			defer b.mu.Unlock()
			b.queued = false
		}
	}
}

// queueIsDone reports whether the queue's jobs are done, or a sweep now stands in for them.
func (b *backlog) queueIsDone(ctx context.Context) bool {
	_, drained, err := b.Queue.Backlog(ctx)
	if err == nil || b.unreachableSince.IsZero() {
		b.unreachableSince = time.Now()
	}
	if drained {
		b.Logger.Info("the deletes that waited in Kafka are done")
		return true
	}
	if ctx.Err() != nil || time.Since(b.unreachableSince) < strandedAfter {
		return false
	}
	b.Logger.Warn("deletes are stranded in Kafka; sweeping every rule instead", "error", err)
	b.Invalidator.mu.Lock()
	defer b.Invalidator.mu.Unlock()
	b.sweepOutsideLog(rules.FullSweeps(b.Rules.Templates, rules.CauseRetryGap, "deletes wait in a retry queue that cannot be reached"))
	return true
}

func (b *backlog) queueFloor() (floor progress, queued bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.queuedFloor, b.queued
}
