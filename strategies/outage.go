package strategies

import (
	"container/list"
	"context"
	"errors"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// downAfter is how long look-ups must fail, with no success between, before reads stop waiting for Redis's
	// timeouts. One dead shard of several does not get that far, since the others keep answering.
	downAfter = time.Second
	// probeEvery is how often one read tries Redis again after that.
	probeEvery = 250 * time.Millisecond

	forever = time.Duration(math.MaxInt64)
)

var errRedisDown = errors.New("redis is down")

// health decides whether a read should try Redis. Writes always do.
type health struct {
	runtime Runtime
	born    time.Time
	// nextProbe is zero while Redis answers, and otherwise the time since born at which the next read may try it.
	nextProbe atomic.Int64
	// downAt is when, since born, the present run of failures becomes an outage.
	downAt atomic.Int64
}

func (h *health) worthTrying() bool {
	next := h.nextProbe.Load()
	if next == 0 {
		return true
	}
	now := int64(h.runtime.Now().Sub(h.born))
	return now < h.downAt.Load() || now >= next && h.nextProbe.CompareAndSwap(next, now+int64(probeEvery))
}

func (h *health) observe(err error) {
	failing := h.nextProbe.Load() != 0
	// A key of another type is that key's problem: Redis did answer.
	switch answered := err == nil || redis.HasErrorPrefix(err, "WRONGTYPE"); {
	case answered && failing:
		h.nextProbe.Store(0)
	case !answered && !failing && !errors.Is(err, context.Canceled):
		downAt := int64(h.runtime.Now().Sub(h.born) + downAfter)
		h.downAt.Store(downAt)
		h.nextProbe.Store(downAt)
	}
}

// limiter is a first-come, first-served semaphore on the Runtime, where the simulator can see who waits.
type limiter struct {
	runtime Runtime
	mu      sync.Mutex
	free    int
	queue   list.List // of *turn
}

type turn struct {
	Signal
	granted bool
}

func (l *limiter) run(ctx context.Context, f func(context.Context) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	// A loader that reads through the same cache keeps its place. Queueing again could deadlock.
	if ctx.Value(l) != nil {
		return f(ctx)
	}
	if !l.acquire(ctx) {
		return ctx.Err()
	}
	defer l.release()
	return f(context.WithValue(ctx, l, true))
}

func (l *limiter) acquire(ctx context.Context) bool {
	l.mu.Lock()
	if l.free > 0 {
		l.free--
		l.mu.Unlock()
		return true
	}
	mine := &turn{Signal: l.runtime.NewSignal()}
	place := l.queue.PushBack(mine)
	l.mu.Unlock()

	mine.Wait(ctx, forever)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.queue.Remove(place)
	return mine.granted
}

func (l *limiter) release() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.queue.Len() == 0 {
		l.free++
		return
	}
	next := l.queue.Remove(l.queue.Front()).(*turn)
	next.granted = true
	next.Fire()
}
