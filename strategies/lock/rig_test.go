package lock_test

import (
	"context"
	"database/sql"
	"errors"
	"io"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/internal/servers"
	"github.com/cachecanal/cachecanal/internal/servertest"
	"github.com/cachecanal/cachecanal/strategies/lock"
	"github.com/cachecanal/cachecanal/strategies/lock/mysqllock"
	"github.com/cachecanal/cachecanal/strategies/lock/redislock"
	"github.com/cachecanal/cachecanal/strategies/lock/redlock"
	"github.com/cachecanal/cachecanal/strategies/lock/zklock"
)

const (
	// long outlasts the tests' patience, so that no expiry can stand in for a release or a wake-up.
	long = 2 * servertest.Patience
	// short is for the cases that wait for an expiry. It leaves a live holder seconds to spare on a busy machine.
	short = 6 * time.Second
)

var kinds = []string{"redis", "sentinel", "cluster", "ring", "redlock", "zookeeper", "mysql", "mariadb"}

// backend says how to reach one kind of lock. It is passed to child processes as JSON.
type backend struct {
	Kind  string
	Addrs []string

	zookeeper *servers.ZooKeeper
}

func startBackend(t testing.TB, kind string) backend {
	b := backend{Kind: kind}
	switch kind {
	case "redis", "ring", "redlock":
		for range map[string]int{"redis": 1, "ring": 3, "redlock": 3}[kind] {
			b.Addrs = append(b.Addrs, servertest.Redis(t).Addr)
		}
	case "sentinel":
		master := servertest.Redis(t)
		b.Addrs = []string{servertest.Sentinel(t, master).Addr, master.Addr}
	case "cluster":
		b.Addrs = servertest.RedisCluster(t).Addrs()
	case "zookeeper":
		// A busy disk must not fail a test, but a benchmark pays for it.
		_, benchmark := t.(*testing.B)
		b.zookeeper = servertest.ZooKeeper(t, "forceSync="+map[bool]string{true: "yes", false: "no"}[benchmark])
		b.Addrs = []string{b.zookeeper.Addr}
	default:
		b.Addrs = []string{servertest.Database(t, servers.Flavor(kind)).Addr}
	}
	return b
}

// short is longer on ZooKeeper, whose holders rely on less than half of it.
func (b backend) short() time.Duration {
	if b.Kind == "zookeeper" {
		return 2 * short
	}
	return short
}

func (b backend) isSQL() bool { return b.Kind == "mysql" || b.Kind == "mariadb" }

// client is a Locker on connections of its own, as another process would have.
type client struct {
	lock.Locker
	db    *sql.DB
	close func()
}

type dialFunc = func(ctx context.Context, network, addr string) (net.Conn, error)

func (b backend) open(ttl time.Duration, dial dialFunc) (c client, err error) {
	var closers []io.Closer
	c.close = func() {
		for _, closer := range closers {
			_ = closer.Close()
		}
	}
	onRedis := func(client redis.UniversalClient) {
		closers = append(closers, client)
		c.Locker, err = redislock.New(client, redislock.Options{TTL: ttl})
	}
	switch b.Kind {
	case "redis":
		onRedis(redis.NewClient(&redis.Options{Addr: b.Addrs[0], Dialer: dial}))
	case "sentinel":
		onRedis(redis.NewFailoverClient(&redis.FailoverOptions{
			MasterName: servers.SentinelMaster, SentinelAddrs: b.Addrs[:1], Dialer: dial,
		}))
	case "cluster":
		onRedis(redis.NewClusterClient(&redis.ClusterOptions{Addrs: b.Addrs, Dialer: dial}))
	case "ring":
		shards := map[string]string{}
		for i, addr := range b.Addrs {
			shards[strconv.Itoa(i)] = addr
		}
		onRedis(redis.NewRing(&redis.RingOptions{
			Addrs: shards, Dialer: dial, HeartbeatFn: func(context.Context, *redis.Client) bool { return true },
		}))
	case "redlock":
		var masters []*redis.Client
		for _, addr := range b.Addrs {
			master := redis.NewClient(&redis.Options{Addr: addr, Dialer: dial})
			masters, closers = append(masters, master), append(closers, master)
		}
		c.Locker, err = redlock.New(masters, redlock.Options{TTL: ttl})
	case "zookeeper":
		locker, err := zklock.Connect(context.Background(), b.Addrs, zklock.Options{SessionTimeout: ttl, Dial: dial})
		if err != nil {
			return c, err
		}
		c.Locker, closers = locker, append(closers, locker)
	default:
		config := mysql.NewConfig()
		config.User, config.Passwd, config.Net, config.Addr = servers.User, servers.Password, "tcp", b.Addrs[0]
		config.DialFunc, config.Logger = dial, &mysql.NopLogger{}
		connector, err := mysql.NewConnector(config)
		if err != nil {
			return c, err
		}
		c.db = sql.OpenDB(connector)
		c.db.SetMaxIdleConns(32)
		closers = append(closers, c.db)
		c.Locker, err = mysqllock.New(c.db, mysqllock.Options{TTL: ttl})
		return c, err
	}
	return c, err
}

func (b backend) client(t testing.TB, ttl time.Duration) client { return b.clientVia(t, ttl, nil) }

func (b backend) clientVia(t testing.TB, ttl time.Duration, dial dialFunc) client {
	c, err := b.open(ttl, dial)
	require.NoError(t, err)
	t.Cleanup(c.close)
	return c
}

// network is one client's way to the servers, which a test can break.
type network struct {
	links map[string]*servers.Link
	// deaf swallows every reply and request, on new connections too.
	deaf atomic.Bool
	// dropIn counts down at each reply. The one that brings it to zero is lost, along with its connection.
	dropIn atomic.Int64
	writes atomic.Int64
	open   atomic.Int64
}

func (b backend) network(t testing.TB) *network {
	n := &network{links: map[string]*servers.Link{}}
	for _, addr := range b.Addrs {
		// A child that is being forked can hold a port that was just found free.
		servertest.Eventually(t, func() (err error) {
			n.links[addr], err = servers.StartLink(addr)
			return err
		})
		t.Cleanup(n.links[addr].Close)
	}
	return n
}

func (n *network) each(do func(*servers.Link)) {
	for _, link := range n.links {
		do(link)
	}
}

func (n *network) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	link := n.links[addr]
	if link == nil {
		return nil, errors.New("no link to " + addr)
	}
	conn, err := new(net.Dialer).DialContext(ctx, network, link.Addr)
	if err != nil {
		return nil, err
	}
	n.open.Add(1)
	return &faultyConn{Conn: conn, network: n}, nil
}

type faultyConn struct {
	net.Conn
	network *network
	closed  sync.Once
}

func (c *faultyConn) Write(data []byte) (int, error) {
	c.network.writes.Add(1)
	if c.network.deaf.Load() {
		return len(data), nil
	}
	return c.Conn.Write(data)
}

func (c *faultyConn) Read(buffer []byte) (int, error) {
	n, err := c.Conn.Read(buffer)
	if n > 0 && c.network.dropIn.Add(-1) == 0 {
		_ = c.Close()
		return 0, io.EOF
	}
	return n, err
}

func (c *faultyConn) Close() error {
	c.closed.Do(func() { c.network.open.Add(-1) })
	return c.Conn.Close()
}

// patient returns a context that ends only in a test that is failing.
func patient(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), servertest.Patience)
	t.Cleanup(cancel)
	return ctx
}

func mustLock(t testing.TB, locker lock.Locker, name string) lock.Lock {
	t.Helper()
	held, err := locker.Lock(patient(t), name)
	require.NoError(t, err)
	return held
}

func mustUnlock(t testing.TB, held lock.Lock) {
	t.Helper()
	require.NoError(t, held.Unlock(patient(t)))
}

func requireHeld(t testing.TB, locker lock.Locker, name string) {
	t.Helper()
	_, err := locker.TryLock(patient(t), name)
	require.ErrorIs(t, err, lock.ErrHeld)
}

func isLost(held lock.Lock) bool {
	select {
	case <-held.Lost():
		return true
	default:
		return false
	}
}

func await[T any](t testing.TB, events <-chan T) (event T) {
	t.Helper()
	select {
	case event = <-events:
	case <-time.After(servertest.Patience):
		require.FailNow(t, "it never happened")
	}
	return event
}

type outcome struct {
	held lock.Lock
	err  error
}

func lockInBackground(ctx context.Context, locker lock.Locker, name string) <-chan outcome {
	done := make(chan outcome, 1)
	go func() {
		held, err := locker.Lock(ctx, name)
		done <- outcome{held, err}
	}()
	return done
}

// requireWaiting watches for a while, since only time can show that something does not happen.
func requireWaiting(t testing.TB, waiter <-chan outcome, period time.Duration) {
	t.Helper()
	select {
	case o := <-waiter:
		require.FailNow(t, "Lock returned while the lock was held", "error: %v", o.err)
	case <-time.After(period):
	}
}

// together runs subtests all at once. t.Parallel would run one per core, and these mostly wait.
func together(t *testing.T, tests map[string]func(*testing.T)) {
	var running sync.WaitGroup
	for name, test := range tests {
		running.Go(func() { t.Run(name, test) })
	}
	running.Wait()
}
