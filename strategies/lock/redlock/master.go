package redlock

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/cachecanal/cachecanal/strategies/lock"
	"github.com/cachecanal/cachecanal/strategies/lock/internal/wakeup"
)

const probeEvery = 100 * time.Millisecond

// master is one server. After a failure it is left out until it answers a probe. Otherwise every split vote would
// wait for its timeout, and requests to it would pile up.
type master struct {
	client   *redis.Client
	listener *wakeup.Listener
	timeout  time.Duration // of one request

	down   atomic.Bool
	missed atomic.Bool // an attempt has left it out since the probe last looked
	vetted atomic.Bool // it has been asked whether it evicts, and did not say that it may
}

// do runs one request, and starts probing if it fails.
func (m *master) do(request func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), m.timeout)
	defer cancel()
	err := request(ctx)
	if err != nil && !errors.Is(err, lock.ErrEviction) && m.down.CompareAndSwap(false, true) {
		go m.probe()
	}
	return err
}

// probe also ends once the Locker has been idle for a while, so that a Locker needs no closing.
func (m *master) probe() {
	defer m.down.Store(false)
	for wanted := time.Now(); time.Since(wanted) < 4*m.timeout; time.Sleep(probeEvery) {
		ctx, cancel := context.WithTimeout(context.Background(), m.timeout)
		err := m.client.Ping(ctx).Err()
		cancel()
		if err == nil || errors.Is(err, redis.ErrClosed) {
			return
		}
		if m.missed.Swap(false) {
			wanted = time.Now()
		}
	}
}

// announce wakes the lock's waiters. One that misses it tries again by itself.
func (m *master) announce(key string) {
	if m.down.Load() {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), m.timeout)
	defer cancel()
	m.client.Publish(ctx, key, "")
}
