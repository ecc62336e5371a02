// Package zklock is a fair lock on ZooKeeper. Contenders queue as ephemeral sequential nodes, and each watches only
// the one before it. It stays exclusive through a failover, and gives a true fencing token.
package zklock

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"path"
	"strings"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/go-zookeeper/zk"

	"github.com/cachecanal/cachecanal/strategies/lock"
	"github.com/cachecanal/cachecanal/strategies/lock/internal/lease"
)

// ErrClosed is returned by a Locker that has been closed.
var ErrClosed = errors.New("zklock: the locker is closed")

// Options configures a Locker. The zero value is the default.
type Options struct {
	// SessionTimeout is how long a lock outlives a holder that has gone silent: 30 s by default, and at least 1 s.
	// The server may grant another, and then that one counts.
	SessionTimeout time.Duration
	// Root is the node under which locks are kept, /cachecanal/locks by default. It is created if it is missing.
	Root string
	// Digest is "user:password" for digest authentication. With it, only that user can touch the nodes created.
	Digest string
	// Dial replaces the plain TCP dialer. For TLS, give the DialContext method of a tls.Dialer.
	Dial func(ctx context.Context, network, addr string) (net.Conn, error)
}

// Locker implements [lock.Locker] on one ZooKeeper connection. It is safe for concurrent use.
type Locker struct {
	conn   *zk.Conn
	dialer *dialer
	root   string
	acl    []zk.ACL
	open   context.Context // ends with Close
	stop   context.CancelFunc

	mu   sync.Mutex
	held map[*ticket]lock.Lock
}

// Connect opens a session with the ensemble at addrs. It waits for one until ctx ends, or for a session timeout.
func Connect(ctx context.Context, addrs []string, options Options) (*Locker, error) {
	timeout, err := lease.TTL(options.SessionTimeout, time.Second)
	if err != nil {
		return nil, err
	}
	root := cmp.Or(options.Root, "/cachecanal/locks")
	if !path.IsAbs(root) || path.Clean(root) != root {
		return nil, fmt.Errorf("zklock: the root %q must be a clean absolute path, such as /cachecanal/locks", root)
	}
	l := &Locker{
		dialer: &dialer{dial: options.Dial}, root: path.Join(root, "v1"), acl: zk.WorldACL(zk.PermAll),
		held: map[*ticket]lock.Lock{},
	}
	if options.Dial == nil {
		l.dialer.dial = new(net.Dialer).DialContext
	}
	// The protocol counts milliseconds in 32 bits, and no server grants as much as a day.
	l.conn, _, err = zk.Connect(addrs, min(timeout, 24*time.Hour),
		zk.WithDialer(l.dialer.connect), zk.WithHostProvider(&hosts{}), zk.WithLogger(debugLog{}))
	if err != nil {
		return nil, err
	}
	l.open, l.stop = context.WithCancel(context.Background())
	if options.Digest != "" {
		l.acl = zk.AuthACL(zk.PermAll)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err = within(ctx, func() error {
		return l.retry(ctx, timeout, func() error {
			if options.Digest != "" {
				if err := l.conn.AddAuth("digest", []byte(options.Digest)); err != nil {
					return err
				}
			}
			return l.createRoot()
		})
	})
	if err != nil {
		go l.Close()
		return nil, fmt.Errorf("open %s in ZooKeeper at %s: %w", l.root, strings.Join(addrs, ","), err)
	}
	return l, nil
}

// Close ends the session. Waiters get [ErrClosed]. Locks that are still held are lost first, and then freed.
func (l *Locker) Close() error {
	l.mu.Lock()
	l.stop()
	for _, held := range l.held {
		lease.Lose(held, fmt.Errorf("%w: %w", lock.ErrLost, ErrClosed))
	}
	l.mu.Unlock()
	l.conn.Close()
	return nil
}

// SessionTimeout returns the timeout that the server granted.
func (l *Locker) SessionTimeout() time.Duration { return time.Duration(l.dialer.granted.Load()) }

// Path returns the node under which the named lock's contenders queue.
func (l *Locker) Path(name string) string { return l.root + "/" + lease.Name(name, 100) }

// TryLock takes the lock if nobody holds it or waits for it, and otherwise returns [lock.ErrHeld].
func (l *Locker) TryLock(ctx context.Context, name string) (lock.Lock, error) {
	return lease.Acquire(ctx, func() (lock.Lock, error) { return l.take(ctx, name, false) })
}

// Lock waits its turn until ctx ends. It keeps its place through a reconnection, and queues again if its session
// has expired.
func (l *Locker) Lock(ctx context.Context, name string) (lock.Lock, error) {
	return lease.Acquire(ctx, func() (lock.Lock, error) { return l.take(ctx, name, true) })
}

func (l *Locker) take(ctx context.Context, name string, wait bool) (lock.Lock, error) {
	t := &ticket{locker: l, queue: l.Path(name), prefix: rand.Text() + "_"}
	for {
		var moved <-chan zk.Event
		err := l.retry(ctx, l.SessionTimeout(), func() (err error) {
			moved, err = t.advance(wait)
			return err
		})
		switch {
		case err == nil && moved == nil:
			return l.hold(t)
		case err == nil:
			select {
			case <-moved:
			case <-ctx.Done():
			case <-l.open.Done():
			}
			continue // If it is time to stop, retry says so.
		case errors.Is(err, lock.ErrHeld):
			_ = t.leave(ctx) // Awaited, or our own next try could find this node in its way.
			return nil, err
		}
		go func() { _ = t.leave(l.open) }()
		return nil, fmt.Errorf("take a lock in ZooKeeper: %w", err)
	}
}

func (l *Locker) hold(t *ticket) (lock.Lock, error) {
	timeout := l.SessionTimeout()
	verdict := func(err error) error {
		if errors.Is(err, zk.ErrNoNode) {
			return fmt.Errorf("%w: its node is gone from ZooKeeper", lock.ErrLost)
		}
		if l.SessionTimeout() < timeout {
			return fmt.Errorf("%w: another server shortened the session timeout", lock.ErrLost)
		}
		return err
	}
	held, err := lease.Start(lease.Grant{
		Asked: t.asked,
		// The leader decides when a session expires, and hears of a follower's clients late: by up to one ping (a
		// third of the timeout) and half a tick (a quarter of the shortest stock timeout). That leaves 5/12.
		TTL:   timeout * 5 / 12,
		Token: t.token,
		Renew: func(ctx context.Context) error { return verdict(within(ctx, t.confirm)) },
		Check: func(ctx context.Context) error {
			return verdict(within(ctx, func() error { _, err := t.stat(); return err }))
		},
		Release: func(ctx context.Context) error {
			l.mu.Lock()
			delete(l.held, t)
			l.mu.Unlock()
			return t.leave(ctx)
		},
	})
	if err != nil {
		return nil, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.open.Err() != nil {
		lease.Lose(held, lock.ErrLost)
		return nil, ErrClosed
	}
	l.held[t] = held
	return held, nil
}

func (l *Locker) createRoot() error {
	// A user may be allowed into the root and nowhere above it.
	if exists, _, err := l.conn.Exists(l.root); exists || err != nil {
		return err
	}
	var node string
	for part := range strings.SplitSeq(l.root[1:], "/") {
		node += "/" + part
		_, err := l.conn.Create(node, nil, zk.FlagPersistent, l.acl)
		if err != nil && !errors.Is(err, zk.ErrNodeExists) && (node == l.root || !errors.Is(err, zk.ErrNoAuth)) {
			return err
		}
	}
	return nil
}

// retry repeats step while the connection is at fault, for up to limit, or without end if that is zero.
func (l *Locker) retry(ctx context.Context, limit time.Duration, step func() error) error {
	delay := &backoff.ExponentialBackOff{InitialInterval: 10 * time.Millisecond, MaxInterval: time.Second, Multiplier: 2}
	_, err := backoff.Retry(ctx, func() (none struct{}, err error) {
		if l.open.Err() != nil {
			return none, backoff.Permanent(ErrClosed)
		}
		if err = ctx.Err(); err == nil {
			err = step()
		}
		if err != nil && !transient(err) {
			err = backoff.Permanent(err)
		}
		return none, err
	}, backoff.WithBackOff(delay), backoff.WithMaxElapsedTime(limit))
	return err
}

func transient(err error) bool {
	_, network := errors.AsType[*net.OpError](err)
	return network || errors.Is(err, zk.ErrConnectionClosed) || errors.Is(err, zk.ErrNoServer) ||
		errors.Is(err, zk.ErrSessionExpired) || errors.Is(err, zk.ErrSessionMoved) || errors.Is(err, zk.ErrClosing)
}

// within stops waiting for request when ctx ends. No call of the zk package takes a context.
func within(ctx context.Context, request func() error) error {
	done := make(chan error, 1)
	go func() { done <- request() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}
