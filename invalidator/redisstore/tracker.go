package redisstore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// noticeChannel is where a server sends the names of keys to a client that speaks RESP2. As a subscriber, one that
	// stops reading is cut off, and cannot fill the server's memory.
	noticeChannel = "__redis__:invalidate"
	// maxPrefixes is low, since the server compares every key that is written with each of them.
	maxPrefixes = 32
)

// ErrNoTracking is wrapped by the error of a server that is up, and will not tell which keys are written.
var ErrNoTracking = errors.New("does not tell which keys are written")

var errTrackerLost = errors.New("the connection that tells which keys are written was lost")

// Tracker is a connection on which a master names each key that is written, deleted or expires, in any of its databases.
type Tracker struct {
	master *Master
	client *redis.Client
	pubSub *redis.PubSub

	// mu keeps pongs in the order of their PINGs.
	mu    sync.Mutex
	pongs []chan struct{}
	ended chan struct{}
}

// Track subscribes to the keys that have one of the prefixes, and maybe to more. It writes a key of its own, to see
// that notices come.
func (m *Master) Track(ctx context.Context, prefixes []string) (*Tracker, error) {
	return m.track(ctx, append(slices.Clip(prefixes), m.probeKey()), (*Tracker).awaitProbe)
}

//nolint:staticcheck // Redis is a name.
func (m *Master) track(ctx context.Context, prefixes []string, test func(*Tracker, context.Context) error) (t *Tracker, err error) {
	// A proxy may answer with an error, hang up or stay silent. So does a server that is restarting, but not twice
	// with a PING answered in between.
	for range 2 {
		if t, err = m.subscribe(ctx, prefixes, test); err == nil {
			return t, nil
		}
		if remedy(err) != "" || redis.IsMaxClientsError(err) || m.Client.Ping(ctx).Err() != nil {
			return nil, m.store.Explain(m.Addr, err)
		}
		if redis.IsPermissionError(err) {
			return nil, fmt.Errorf("Redis at %s %w: %w; fix: %s", m.Addr, ErrNoTracking, err, m.store.aclCommand())
		}
	}
	return nil, fmt.Errorf("Redis at %s %w: %w; fix: give redis.addrs the servers themselves and not a proxy, "+
		"and do not rename their commands", m.Addr, ErrNoTracking, err)
}

func (m *Master) subscribe(ctx context.Context, prefixes []string, test func(*Tracker, context.Context) error) (*Tracker, error) {
	ctx, cancel := context.WithTimeout(ctx, replyTimeout)
	defer cancel()
	options, dialled := m.store.options(m.Addr).Simple(), false
	options.Dialer, options.ConnMaxLifetime = m.Client.Options().Dialer, 0
	options.OnConnect = func(ctx context.Context, conn *redis.Conn) error {
		if dialled { // go-redis would carry on as if no notice had been missed.
			return errTrackerLost
		}
		id, err := conn.ClientID(ctx).Result()
		if err != nil {
			return err
		}
		command := []any{"client", "tracking", "on", "redirect", id, "bcast"}
		for _, prefix := range fewPrefixes(prefixes) {
			command = append(command, "prefix", prefix)
		}
		err = conn.Do(ctx, command...).Err()
		dialled = err == nil
		return err
	}
	t := &Tracker{master: m, client: redis.NewClient(options), ended: make(chan struct{})}
	t.pubSub = t.client.Subscribe(ctx)
	err := t.pubSub.Subscribe(ctx, noticeChannel)
	if err == nil {
		_, err = t.pubSub.Receive(ctx)
	}
	if err == nil {
		err = test(t, ctx)
	}
	if err != nil {
		t.Close()
		return nil, err
	}
	return t, nil
}

func (t *Tracker) awaitProbe(ctx context.Context) error {
	if t.master.Client.Set(ctx, t.master.probeKey(), "", time.Millisecond).Err() != nil {
		return nil // A server that is full takes no writes, and must still have its keys deleted.
	}
	if _, err := t.pubSub.Receive(ctx); err != nil && !isFlush(err) {
		return fmt.Errorf("no notice came of a key that was written: %w", err)
	}
	return nil
}

// isFlush reports whether the error stands for a notice with a null, for which go-redis has no type.
func isFlush(err error) bool {
	return err != nil && strings.Contains(err.Error(), "unsupported pubsub message payload")
}

// fewPrefixes returns prefixes that cover these, of which none starts another: a server refuses those.
func fewPrefixes(prefixes []string) []string {
	few := slices.Sorted(slices.Values(prefixes))
	for {
		kept, longest := few[:0], 0
		for _, prefix := range few {
			if len(kept) == 0 || !strings.HasPrefix(prefix, kept[len(kept)-1]) {
				kept, longest = append(kept, prefix), max(longest, len(prefix))
			}
		}
		if few = kept; len(few) <= maxPrefixes || longest == 1 {
			return few
		}
		for i, prefix := range few {
			few[i] = prefix[:min(len(prefix), longest-1)]
		}
	}
}

// Read gives written the keys of each notice, and none after a flush, until the connection is lost or closed.
func (t *Tracker) Read(written func(keys []string)) error {
	defer close(t.ended)
	for {
		reply, err := t.pubSub.Receive(context.Background())
		switch reply := reply.(type) {
		case *redis.Message:
			written(reply.PayloadSlice)
		case *redis.Pong:
			t.mu.Lock()
			close(t.pongs[0])
			t.pongs = t.pongs[1:]
			t.mu.Unlock()
		}
		if isFlush(err) {
			written(nil)
		} else if err != nil {
			return t.master.store.Explain(t.master.Addr, fmt.Errorf("%w: %w", errTrackerLost, err))
		}
	}
}

// CatchUp returns once [Tracker.Read] has passed on every key that was written before the call.
func (t *Tracker) CatchUp(ctx context.Context) error {
	// A server sends its notices at the end of each turn of its loop, after the reply to a PING of that turn.
	for range 2 {
		pong := make(chan struct{})
		t.mu.Lock()
		t.pongs = append(t.pongs, pong)
		err := t.pubSub.Ping(context.WithoutCancel(ctx))
		t.mu.Unlock()
		if err != nil {
			t.Close()
			return errTrackerLost
		}
		select {
		case <-pong:
		case <-t.ended:
			return errTrackerLost
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// CheckAlive returns an error if the connection has gone silent.
func (t *Tracker) CheckAlive(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, replyTimeout)
	defer cancel()
	return t.master.store.Explain(t.master.Addr, t.CatchUp(ctx))
}

// Close ends the subscription.
func (t *Tracker) Close() {
	_ = t.client.Close()
	_ = t.pubSub.Close()
}

// CheckTracking returns an error that wraps [ErrNoTracking] if a master will not tell which keys are written.
// It changes nothing.
func (s *Store) CheckTracking(ctx context.Context) error {
	masters, _ := s.Masters(ctx) // Check reports that.
	for _, master := range masters {
		tracker, err := master.track(ctx, []string{master.probeKey()}, func(*Tracker, context.Context) error { return nil })
		if errors.Is(err, ErrNoTracking) {
			return err
		} else if err == nil {
			tracker.Close()
		}
	}
	return nil
}

// Swaps returns text that changes whenever the master runs SWAPDB.
func (m *Master) Swaps(ctx context.Context) (string, error) {
	if m.store.topology.Load().cluster != nil { // It has one database.
		return "", nil
	}
	info := m.Client.InfoMap(ctx, "commandstats")
	calls, _, _ := strings.Cut(info.Item("Commandstats", "cmdstat_swapdb"), ",")
	return calls, info.Err()
}

// Missing returns those of the keys that do not exist. In a cluster it follows keys that have moved.
func (m *Master) Missing(ctx context.Context, keys []string) (missing []string) {
	pipeline := m.Client.Pipeline()
	if cluster := m.store.topology.Load().cluster; cluster != nil {
		pipeline = cluster.Pipeline()
	}
	replies := make([]*redis.Cmd, len(keys))
	for i, key := range keys {
		replies[i] = pipeline.Do(ctx, "pttl", key)
	}
	_, _ = pipeline.Exec(ctx)
	const noSuchKey = -2
	for i, reply := range replies {
		if ttl, err := reply.Int64(); err == nil && ttl == noSuchKey {
			missing = append(missing, keys[i])
		}
	}
	return missing
}
