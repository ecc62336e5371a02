package servers

import (
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// Link is a TCP relay in front of one server. It can be cut, left half-open, or pointed at another server.
type Link struct {
	Addr string

	listener net.Listener
	mu       sync.Mutex
	target   string
	down     bool
	open     map[*relay]struct{}
}

type relay struct {
	near, far net.Conn
	frozen    atomic.Bool
}

// StartLink starts relaying to target.
func StartLink(target string) (*Link, error) {
	listener, err := net.Listen("tcp", FreeAddr())
	if err != nil {
		return nil, err
	}
	l := &Link{Addr: listener.Addr().String(), listener: listener, target: target, open: map[*relay]struct{}{}}
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			l.join(near)
		}
	}()
	return l, nil
}

// Cut closes every connection, and closes new ones at once until Mend.
func (l *Link) Cut() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.down = true
	for r := range l.open {
		r.close()
	}
	clear(l.open)
}

// Mend undoes Cut.
func (l *Link) Mend() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.down = false
}

// Freeze leaves the open connections half-open: they swallow everything. New ones work.
func (l *Link) Freeze() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for r := range l.open {
		r.frozen.Store(true)
	}
}

// Redirect sends new connections to another server.
func (l *Link) Redirect(target string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.target = target
}

// Close ends the relay and its connections.
func (l *Link) Close() {
	_ = l.listener.Close()
	l.Cut()
}

func (l *Link) join(near net.Conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.down {
		if far, err := net.DialTimeout("tcp", l.target, time.Second); err == nil {
			r := &relay{near: near, far: far}
			l.open[r] = struct{}{}
			go l.carry(r, near, far)
			go l.carry(r, far, near)
			return
		}
	}
	_ = near.Close()
}

func (l *Link) carry(r *relay, from, to net.Conn) {
	buffer := make([]byte, 64<<10)
	for {
		n, err := from.Read(buffer)
		if err == nil && !r.frozen.Load() {
			_, err = to.Write(buffer[:n])
		}
		if err != nil {
			break
		}
	}
	if !r.frozen.Load() {
		r.close()
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.open, r)
	}
}

func (r *relay) close() {
	_ = r.near.Close()
	_ = r.far.Close()
}

// dial reports whether something listens at addr.
func dial(addr string) error {
	conn, err := net.DialTimeout("tcp", addr, time.Second)
	if err != nil {
		return err
	}
	return conn.Close()
}
