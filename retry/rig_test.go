package retry

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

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
	// forbidden has the key prefixes that an ACL refuses, and untagged the keys that fail once they have left a tag.
	forbidden []string
	untagged  []string
	deleted   map[string]int
	sweeps    []string
}

func (r *recorder) Delete(_ context.Context, keys []target.Target) (failures target.Failures) {
	r.mu.Lock()
	defer r.mu.Unlock()
	down, forbidden := target.Failure{Master: "a:1", Err: errors.New("a:1 is down")}, target.Failure{Master: "b:1", Refused: true, Err: errForbidden}
	for _, key := range keys {
		switch {
		case r.refused[key.Text]:
			down.Targets = append(down.Targets, key)
			r.refusals++
		case slices.ContainsFunc(r.forbidden, func(prefix string) bool { return strings.HasPrefix(key.Text, prefix) }):
			forbidden.Targets = append(forbidden.Targets, key)
			r.refusals++
		default:
			r.deleted[key.Text]++
		}
		if key.Kind == target.TagSet {
			down.Targets, r.untagged = append(down.Targets, target.Keys(r.untagged...)...), nil
		}
	}
	return slices.DeleteFunc(target.Failures{down, forbidden}, func(f target.Failure) bool { return len(f.Targets) == 0 })
}

var errForbidden = errors.New("NOPERM; fix: ACL SETUSER")

// forbid replaces the forbidden prefixes.
func (r *recorder) forbid(prefixes ...string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.forbidden = prefixes
}

func (r *recorder) times(key string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.deleted[key]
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

// SignUnlessMarked knows no daemon.
func (r *recorder) SignUnlessMarked(_ context.Context, _, _ string, daemons map[string]time.Time) ([]string, error) {
	return slices.Collect(maps.Keys(daemons)), nil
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

// moveCommit sets the group's commit. One past the end is what a partition has after losing its log.
func (r *rig) moveCommit(next int64) {
	r.t.Helper()
	servertest.Eventually(r.t, func() error { return r.commit(r.t.Context(), r.Topic(), noGeneration, 0, commit{Next: next}) })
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

// awaitStuck waits until all jobs have been read, and so many are stuck.
func (r *rig) awaitStuck(jobs int64) {
	r.t.Helper()
	servertest.Eventually(r.t, func() error {
		status, err := r.Status(r.t.Context())
		if status.Jobs != jobs || slices.ContainsFunc(status.Partitions, func(p Partition) bool { return p.read() != p.End }) {
			return fmt.Errorf("the status is %+v", status)
		}
		return err
	})
}

// expect waits for the queue to drain, and compares what the cache was asked.
func (r *rig) expect(sweeps int, keys ...string) {
	r.t.Helper()
	r.awaitDrained()
	deleted, reasons := r.cache.seen()
	require.Equal(r.t, slices.Sorted(slices.Values(keys)), deleted)
	require.Len(r.t, reasons, sweeps)
}
