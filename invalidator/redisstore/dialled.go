package redisstore

import (
	"context"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// dialled is a hook that remembers a client's connections, since go-redis has no way to empty its pool.
type dialled struct {
	mu    sync.Mutex
	conns []dialledConn
}

type dialledConn struct {
	net.Conn
	at time.Time
}

func (d *dialled) DialHook(next redis.DialHook) redis.DialHook {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := next(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		d.mu.Lock()
		defer d.mu.Unlock()
		// The pool does not hand out those that are past their lifetime.
		d.conns = slices.DeleteFunc(d.conns, func(c dialledConn) bool { return time.Since(c.at) > 2*(connLifetime+replyTimeout) })
		d.conns = append(d.conns, dialledConn{conn, time.Now()})
		return conn, nil
	}
}

func (*dialled) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (*dialled) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (d *dialled) closeAll() {
	d.mu.Lock()
	conns := d.conns
	d.conns = nil
	d.mu.Unlock()
	for _, conn := range conns {
		_ = conn.Close()
	}
}
