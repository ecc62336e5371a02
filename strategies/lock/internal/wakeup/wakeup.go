// Package wakeup wakes the waiters of Redis locks through one shared Pub/Sub connection.
package wakeup

import (
	"context"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/cachecanal/cachecanal/internal/pause"
)

// linger is how often unused subscriptions are dropped. Keeping them that long spares a busy lock from subscribing
// for every wait.
const linger = time.Second

// Listener holds a connection and goroutines only while there are waiters, so it needs no closing.
type Listener struct {
	client redis.UniversalClient
	added  chan struct{}

	mu       sync.Mutex
	watchers map[string]map[chan<- struct{}]struct{} // has an entry for each subscription; nil while not running
	pending  []string                                // channels still to subscribe to
}

// New returns a listener on client, which must not be a Ring.
func New(client redis.UniversalClient) *Listener {
	return &Listener{client: client, added: make(chan struct{}, 1)}
}

// Watch signals wake, which needs a buffer of one, whenever the lock may have become free: at once, on each message,
// and each time the subscription is confirmed, since messages before that were missed.
func (l *Listener) Watch(channel string, wake chan<- struct{}) (stop func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.watchers == nil {
		l.watchers = map[string]map[chan<- struct{}]struct{}{}
		go l.run()
	}
	if l.watchers[channel] == nil {
		l.watchers[channel] = map[chan<- struct{}]struct{}{}
		l.pending = append(l.pending, channel)
		pause.Wake(l.added)
	}
	l.watchers[channel][wake] = struct{}{}
	pause.Wake(wake)
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.watchers[channel], wake)
	}
}

// run ignores errors: go-redis remembers the channels, reconnects, and subscribes again.
func (l *Listener) run() {
	ctx := context.Background()
	subscription := l.client.Subscribe(ctx)
	defer subscription.Close()
	go l.dispatch(subscription.ChannelWithSubscriptions())
	tick := time.NewTicker(linger)
	defer tick.Stop()
	for {
		select {
		case <-l.added:
		case <-tick.C:
			unused, idle := l.dropUnused()
			if idle {
				return
			}
			if len(unused) > 0 {
				_ = subscription.Unsubscribe(ctx, unused...)
			}
		}
		l.mu.Lock()
		pending := l.pending
		l.pending = nil
		l.mu.Unlock()
		if len(pending) > 0 && subscription.Subscribe(ctx, pending...) != nil {
			// A failed write makes go-redis reconnect before it has noted the new channels.
			_ = subscription.Subscribe(ctx, pending...)
		}
	}
}

func (l *Listener) dropUnused() (unused []string, idle bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.pending) > 0 {
		return nil, false
	}
	for channel, watchers := range l.watchers {
		if len(watchers) == 0 {
			unused = append(unused, channel)
			delete(l.watchers, channel)
		}
	}
	if len(l.watchers) == 0 {
		l.watchers = nil
	}
	return unused, l.watchers == nil
}

func (l *Listener) dispatch(events <-chan any) {
	for event := range events {
		var channel string
		switch event := event.(type) {
		case *redis.Message:
			channel = event.Channel
		case *redis.Subscription:
			channel = event.Channel
		}
		l.mu.Lock()
		for wake := range l.watchers[channel] {
			pause.Wake(wake)
		}
		l.mu.Unlock()
	}
}
