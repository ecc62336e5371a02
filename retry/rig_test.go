package retry

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"testing"

	"github.com/segmentio/kafka-go"
	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/internal/servertest"
	"github.com/cachecanal/cachecanal/invalidator/target"
)

// recorder is a cache that notes what it is asked, and refuses the keys that it is told to.
type recorder struct {
	mu       sync.Mutex
	refused  map[string]bool
	refusals int
	deleted  map[string]int
	sweeps   []string
}

func (r *recorder) Delete(_ context.Context, keys []target.Target) (failures target.Failures) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, key := range keys {
		if r.refused[key.Text] {
			failures = append(failures, target.Failure{Targets: []target.Target{key}, Err: errors.New("refused")})
			r.refusals++
		} else {
			r.deleted[key.Text]++
		}
	}
	return failures
}

func (r *recorder) RequestSweep(_ context.Context, _, reason string) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.refused[sweepRequests] {
		r.refusals++
		return errors.New("refused")
	}
	r.sweeps = append(r.sweeps, reason)
	return nil
}

// sweepRequests stands for those among the refused keys.
const sweepRequests = "(sweep requests)"

// refuse replaces the refused keys.
func (r *recorder) refuse(keys ...string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.refused, r.refusals = map[string]bool{}, 0
	for _, key := range keys {
		r.refused[key] = true
	}
}

func (r *recorder) seen() (deleted, sweeps []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Sorted(maps.Keys(r.deleted)), slices.Clone(r.sweeps)
}

// rig is a queue of a pipeline of its own, with one partition unless the config says otherwise.
type rig struct {
	*Queue
	t     *testing.T
	cache *recorder
}

func newRig(t *testing.T, config Config) *rig {
	if config.Pipeline == "" {
		config.Pipeline = "test-" + rand.Text()
	}
	config.Partitions, config.Logger = max(config.Partitions, 1), slog.New(slog.NewTextHandler(t.Output(), nil))
	r := &rig{Queue: Open(config), t: t, cache: &recorder{deleted: map[string]int{}}}
	t.Cleanup(func() { _ = r.Close() })
	return r
}

// consume starts a consumer, which runs until stop or the test's end.
func (r *rig) consume() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { r.Consume(ctx, r.cache) })
	stop = func() {
		cancel()
		running.Wait()
	}
	r.t.Cleanup(stop)
	return stop
}

// publish tries again as the daemon does, since a new topic takes a moment to have a leader.
func (r *rig) publish(keys ...string) {
	r.t.Helper()
	servertest.Eventually(r.t, func() error { return r.Publish(r.t.Context(), target.Keys(keys...)) })
}

func (r *rig) publishRaw(topic string, value []byte) {
	r.t.Helper()
	servertest.Eventually(r.t, func() error { return r.write(r.t.Context(), kafka.Message{Topic: topic, Value: value}) })
}

func (r *rig) awaitDrained() {
	r.t.Helper()
	servertest.Eventually(r.t, func() error {
		if _, drained, err := r.Backlog(r.t.Context()); !drained {
			return errors.Join(errors.New("jobs are waiting"), err)
		}
		return nil
	})
}

func (r *rig) awaitRefusals(count int) {
	r.t.Helper()
	servertest.Eventually(r.t, func() error {
		r.cache.mu.Lock()
		defer r.cache.mu.Unlock()
		if r.cache.refusals < count {
			return fmt.Errorf("%d refusals", r.cache.refusals)
		}
		return nil
	})
}

func (r *rig) status() Status {
	r.t.Helper()
	status, err := r.Status(r.t.Context())
	require.NoError(r.t, err)
	return status
}

// expect waits for the queue to drain, and compares what the cache was asked.
func (r *rig) expect(sweeps int, keys ...string) {
	r.t.Helper()
	r.awaitDrained()
	deleted, reasons := r.cache.seen()
	require.Equal(r.t, slices.Sorted(slices.Values(keys)), deleted)
	require.Len(r.t, reasons, sweeps)
}
