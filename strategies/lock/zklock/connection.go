package zklock

import (
	"context"
	"encoding/binary"
	"fmt"
	"log/slog"
	"net"
	"sync/atomic"
	"time"
)

// hosts hands out the servers by name, so that each dial resolves them afresh. The zk package resolves them once.
type hosts struct {
	servers     []string
	next, tried int
}

func (h *hosts) Init(servers []string) error { h.servers = servers; return nil }
func (h *hosts) Len() int                    { return len(h.servers) }
func (h *hosts) Connected()                  { h.tried = 0 }

// Next asks for a pause each time that every server has failed.
func (h *hosts) Next() (server string, pause bool) {
	pause = h.tried > 0 && h.tried%len(h.servers) == 0
	h.tried++
	h.next = (h.next + 1) % len(h.servers)
	return h.servers[h.next], pause
}

// dialer notes the session timeout that the server grants. That can be shorter than the one asked for, a lock is
// only as safe as it is long, and the zk package keeps it private.
type dialer struct {
	dial    func(ctx context.Context, network, addr string) (net.Conn, error)
	granted atomic.Int64
	last    net.Conn
}

func (d *dialer) connect(network, addr string, timeout time.Duration) (net.Conn, error) {
	if d.last != nil {
		_ = d.last.Close() // The zk package leaves open a connection on which it learnt that its session expired.
	}
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	conn, err := d.dial(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	d.last = conn
	return &handshake{Conn: conn, granted: &d.granted}, nil
}

// handshake reads along with the server's first reply, which starts with three 32-bit numbers: its length, the
// protocol version, and the timeout in milliseconds (zero if the session has expired).
type handshake struct {
	net.Conn
	granted *atomic.Int64
	head    [12]byte
	filled  int
}

func (h *handshake) Read(buffer []byte) (int, error) {
	n, err := h.Conn.Read(buffer)
	if h.filled < len(h.head) {
		h.filled += copy(h.head[h.filled:], buffer[:n])
		if millis := binary.BigEndian.Uint32(h.head[8:]); h.filled == len(h.head) && millis > 0 {
			h.granted.Store(int64(time.Duration(millis) * time.Millisecond))
		}
	}
	return n, err
}

// debugLog takes the zk package's messages, which would otherwise go to standard error.
type debugLog struct{}

func (debugLog) Printf(format string, args ...any) {
	slog.Debug("zklock: " + fmt.Sprintf(format, args...))
}
