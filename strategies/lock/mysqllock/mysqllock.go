// Package mysqllock is a lock made of GET_LOCK on a pinned MySQL or MariaDB connection.
//
// The server frees the lock the moment that it sees the connection close, which can be before the holder notices.
// Locks are not replicated and leave no counter behind, so there is no fencing token.
package mysqllock

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"time"

	"github.com/cachecanal/cachecanal/strategies/lock"
	"github.com/cachecanal/cachecanal/strategies/lock/internal/gate"
	"github.com/cachecanal/cachecanal/strategies/lock/internal/lease"
)

const (
	// pollEvery bounds how long a closed connection goes unnoticed.
	pollEvery = 250 * time.Millisecond
	// waitSeconds is the length of one GET_LOCK. A statement can be interrupted only by closing its connection, so
	// a cancelled waiter sits out the current one in the background.
	waitSeconds = 1
)

// Options configures a Locker. The zero value is the default.
type Options struct {
	// TTL is how long a lock outlives a holder that has gone silent: 30 s by default, and at least 1 s. It is
	// rounded down to whole seconds, and becomes the pinned connection's wait_timeout.
	TTL time.Duration
}

// Locker implements [lock.Locker]. It is safe for concurrent use and needs no closing.
type Locker struct {
	db    *sql.DB
	ttl   time.Duration
	queue gate.Set
}

// New returns a Locker on db, which must lead to one server. It pins a connection for each lock that is held and
// one for each name that is awaited. If db has a limit on open connections, do the guarded work on another pool.
func New(db *sql.DB, options Options) (*Locker, error) {
	if db == nil {
		return nil, errors.New("mysqllock: the database is nil")
	}
	ttl, err := lease.TTL(options.TTL, time.Second)
	if err != nil {
		return nil, err
	}
	// A server would silently lower a wait_timeout above its limit, which is 24 days on Windows.
	if limit := 24 * 24 * time.Hour; ttl > limit {
		return nil, fmt.Errorf("mysqllock: a TTL of %s is too long: use %s or less", ttl, limit)
	}
	return &Locker{db: db, ttl: ttl.Truncate(time.Second)}, nil
}

// Key returns the name that the server knows the lock by, as IS_USED_LOCK takes it. It fits MySQL's 64 characters
// and holds nothing that needs escaping.
func Key(name string) string {
	const prefix = "cachecanal:v1:"
	return prefix + lease.Name(name, 64-len(prefix))
}

// TryLock takes the lock if it is free, and otherwise returns [lock.ErrHeld].
func (l *Locker) TryLock(ctx context.Context, name string) (lock.Lock, error) {
	return lease.Acquire(ctx, func() (lock.Lock, error) { return l.take(ctx, Key(name), 0) })
}

// Lock waits until it holds the lock, ctx ends or the connection fails.
func (l *Locker) Lock(ctx context.Context, name string) (lock.Lock, error) {
	return lease.Acquire(ctx, func() (lock.Lock, error) {
		key := Key(name)
		leave, err := l.queue.Enter(ctx, key)
		if err != nil {
			return nil, err
		}
		defer leave()
		return l.take(ctx, key, waitSeconds)
	})
}

func (l *Locker) take(ctx context.Context, key string, seconds int) (lock.Lock, error) {
	conn, err := l.db.Conn(ctx)
	if err != nil {
		return nil, fmt.Errorf("connect to MySQL for a lock: %w", err)
	}
	s := session{conn: conn, key: key}
	if err := l.detached(ctx, func(ctx context.Context) error { return s.open(ctx, l.ttl) }); err != nil {
		s.discard()
		return nil, fmt.Errorf("set wait_timeout for a lock: %w", err)
	}
	grant := lease.Grant{TTL: l.ttl, Every: pollEvery, Renew: s.check, Release: s.close}
	for {
		grant.Asked = time.Now()
		err := l.detached(ctx, func(ctx context.Context) error { return s.get(ctx, seconds) })
		switch {
		case err == nil:
			return lease.Start(grant)
		case !errors.Is(err, lock.ErrHeld):
			s.discard()
			return nil, fmt.Errorf("take a lock in MySQL: %w", err)
		case seconds == 0:
			lease.Abandon(grant)
			return nil, err
		case ctx.Err() != nil:
			lease.Abandon(grant)
			return nil, ctx.Err()
		}
	}
}

// detached runs a statement that the caller's cancellation does not interrupt, but a dead connection cannot hang.
func (l *Locker) detached(ctx context.Context, statement func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), l.ttl+waitSeconds*time.Second)
	defer cancel()
	return statement(ctx)
}

// session is a pinned connection. The key goes into the statements' text, since a placeholder costs a PREPARE.
type session struct {
	conn *sql.Conn
	key  string
}

func (s session) open(ctx context.Context, ttl time.Duration) error {
	_, err := s.conn.ExecContext(ctx, fmt.Sprintf(
		"SET @cachecanal_wait_timeout = @@session.wait_timeout, SESSION wait_timeout = %d", ttl/time.Second))
	return err
}

func (s session) get(ctx context.Context, seconds int) error {
	var got sql.NullBool
	err := s.conn.QueryRowContext(ctx, fmt.Sprintf("SELECT GET_LOCK('%s', %d)", s.key, seconds)).Scan(&got)
	switch {
	case err != nil:
		return err
	case !got.Valid:
		return errors.New("the server interrupted GET_LOCK")
	case !got.Bool:
		return lock.ErrHeld
	}
	return nil
}

// check also restarts the server's wait_timeout. A connection that has failed does not come back.
func (s session) check(ctx context.Context) error {
	var ours bool
	err := s.conn.QueryRowContext(ctx, "SELECT IS_USED_LOCK('"+s.key+"') <=> CONNECTION_ID()").Scan(&ours)
	if err != nil {
		return fmt.Errorf("%w: its connection failed: %w", lock.ErrLost, err)
	}
	if !ours {
		return fmt.Errorf("%w: its connection no longer holds it; is a proxy sharing connections?", lock.ErrLost)
	}
	return nil
}

// close returns the connection to the pool only if it is known to be clean.
func (s session) close(ctx context.Context) error {
	_, err := s.conn.ExecContext(ctx, "SET @cachecanal_released = RELEASE_LOCK('"+s.key+"'), "+
		"SESSION wait_timeout = @cachecanal_wait_timeout")
	if err != nil {
		s.discard()
		return err
	}
	return s.conn.Close()
}

func (s session) discard() {
	_ = s.conn.Raw(func(any) error { return driver.ErrBadConn }) // This is how database/sql is told to close it.
}
