package lock_test

import (
	"database/sql"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/cachecanal/cachecanal/internal/servers"
	"github.com/cachecanal/cachecanal/internal/servertest"
	"github.com/cachecanal/cachecanal/strategies/lock"
	"github.com/cachecanal/cachecanal/strategies/lock/mysqllock"
	"github.com/cachecanal/cachecanal/strategies/lock/redislock"
	"github.com/cachecanal/cachecanal/strategies/lock/redlock"
)

func testBriefOutage(t *testing.T, b backend) {
	n := b.network(t)
	held := mustLock(t, b.clientVia(t, long, n.dial), t.Name())
	waiter := lockInBackground(patient(t), b.client(t, long), t.Name())
	n.each((*servers.Link).Cut)
	requireWaiting(t, waiter, time.Second)
	n.each((*servers.Link).Mend)
	requireWaiting(t, waiter, 2*time.Second)
	require.False(t, isLost(held))
	mustUnlock(t, held)
	got := await(t, waiter)
	require.NoError(t, got.err)
	mustUnlock(t, got.held)
}

func testRedisEvicted(t *testing.T, b backend) {
	admin := redis.NewClient(&redis.Options{Addr: b.Addrs[0]})
	defer admin.Close()
	key, other := redislock.Key(t.Name()), b.client(t, long)
	require.True(t, strings.HasPrefix(key, "cachecanal:"))

	byDefault := mustLock(t, b.client(t, 0), t.Name())
	require.InDelta(t, 22, admin.PTTL(patient(t), key).Val().Seconds(), 8)
	require.EqualValues(t, 1, admin.Del(patient(t), key).Val())
	next := mustLock(t, b.client(t, short), t.Name())
	require.ErrorIs(t, byDefault.Unlock(patient(t)), lock.ErrLost)
	requireHeld(t, other, t.Name())

	require.EqualValues(t, 1, admin.Del(patient(t), key).Val())
	await(t, next.Lost())
	require.ErrorIs(t, next.Unlock(patient(t)), lock.ErrLost)
}

func testRedisACL(t *testing.T, _ backend) {
	server := servertest.Redis(t, "--user", "shop", "on", ">secret", "~cachecanal:*", "&cachecanal:*", "+@all")
	user := redis.NewClient(&redis.Options{Addr: server.Addr, Username: "shop", Password: "secret"})
	defer user.Close()
	locker, err := redislock.New(user, redislock.Options{TTL: long})
	require.NoError(t, err)
	held := mustLock(t, locker, t.Name())
	waiter := lockInBackground(patient(t), locker, t.Name())
	requireWaiting(t, waiter, 500*time.Millisecond)
	mustUnlock(t, held)
	got := await(t, waiter)
	require.NoError(t, got.err)
	mustUnlock(t, got.held)

	// The subscription ends by itself, while the client stays open.
	servertest.Eventually(t, func() error {
		if clients := server.Client.ClientList(patient(t)).Val(); strings.Contains(clients, "subscribe") {
			return errors.New(clients)
		}
		return nil
	})
}

// This is the weakness that the docs state: a replica that lagged admits a second holder.
func testRedisFailover(t *testing.T, _ backend) {
	master := servertest.Redis(t, "--repl-diskless-sync", "no")
	link, replication := servertest.Link(t, master.Addr), servertest.Link(t, master.Addr)
	replica := servertest.Redis(t, "--replicaof", servers.Host, servers.Port(replication.Addr))
	servertest.Eventually(t, func() error {
		if info := replica.Client.Info(patient(t), "replication").Val(); !strings.Contains(info, "link_status:up") {
			return errors.New(info)
		}
		return nil
	})
	replication.Freeze()
	b := backend{Kind: "redis", Addrs: []string{link.Addr}}
	first := mustLock(t, b.client(t, long), t.Name())
	link.Redirect(replica.Addr)
	master.Kill()
	require.NoError(t, replica.Client.Do(patient(t), "replicaof", "no", "one").Err())

	second := mustLock(t, b.client(t, long), t.Name())
	require.False(t, isLost(first))
	require.ErrorIs(t, first.Unlock(patient(t)), lock.ErrLost)
	mustUnlock(t, second)
}

func testRedlockMastersDown(t *testing.T, _ backend) {
	var masters servers.RedisGroup
	for range 5 {
		masters = append(masters, servertest.Redis(t))
	}
	b := backend{Kind: "redlock", Addrs: masters.Addrs()}
	one, other := b.client(t, short), b.client(t, short)
	awaitKeys := func(want int64) {
		servertest.Eventually(t, func() error {
			for _, master := range masters {
				if master.Client.Exists(patient(t), redlock.Key(t.Name())).Val() != want {
					return fmt.Errorf("%s does not have %d keys", master.Addr, want)
				}
			}
			return nil
		})
	}
	held := mustLock(t, b.client(t, long), t.Name())
	awaitKeys(1)
	mustUnlock(t, held)
	awaitKeys(0)

	held = mustLock(t, one, t.Name())
	awaitKeys(1)
	masters[0].Kill()
	masters[1].Signal(syscall.SIGSTOP)
	waiter := lockInBackground(patient(t), other, t.Name())
	requireWaiting(t, waiter, short)
	mustUnlock(t, held)
	got := await(t, waiter)
	require.NoError(t, got.err)

	masters[2].Kill()
	await(t, got.held.Lost())
	_, err := one.TryLock(patient(t), t.Name())
	require.ErrorContains(t, err, "majority")
	require.NotErrorIs(t, err, lock.ErrHeld)
}

// Waiting for a dead master at each split vote would take these contenders far past the test's patience.
func testRedlockMasterLeftOut(t *testing.T, b backend) {
	dead := servertest.Redis(t)
	dead.Kill()
	b.Addrs = []string{b.Addrs[0], b.Addrs[1], dead.Addr}
	ctx, clients := patient(t), []client{b.client(t, long), b.client(t, long), b.client(t, long)}
	var contenders errgroup.Group
	for _, c := range clients {
		contenders.Go(func() error {
			for range 100 {
				held, err := c.Lock(ctx, t.Name())
				if err != nil {
					return err
				}
				if err := held.Unlock(ctx); err != nil {
					return err
				}
			}
			return nil
		})
	}
	require.NoError(t, contenders.Wait())

	require.NoError(t, dead.Start())
	servertest.Eventually(t, func() error {
		held := mustLock(t, clients[0], t.Name())
		defer mustUnlock(t, held)
		return dead.Client.Get(ctx, redlock.Key(t.Name())).Err()
	})
}

func testConnectionKilled(t *testing.T, b backend) {
	c := b.client(t, long)
	held := mustLock(t, c, t.Name())
	var id int
	require.NoError(t, c.db.QueryRow("SELECT IS_USED_LOCK(?)", mysqllock.Key(t.Name())).Scan(&id))
	_, err := c.db.Exec(fmt.Sprint("KILL ", id))
	require.NoError(t, err)
	await(t, held.Lost())
	require.ErrorIs(t, held.Unlock(patient(t)), lock.ErrLost)
	servertest.Eventually(t, func() error {
		if c.db.Stats().InUse > 0 {
			return errors.New("the connection is still pinned")
		}
		return nil
	})
	mustUnlock(t, mustLock(t, c, t.Name()))
}

func TestBadOptionsAreRefused(t *testing.T) {
	master := redis.NewClient(&redis.Options{Addr: servers.FreeAddr()})
	defer master.Close()
	_, err := redislock.New(master, redislock.Options{TTL: 30})
	require.ErrorContains(t, err, "30ns is too short")
	_, err = mysqllock.New(new(sql.DB), mysqllock.Options{TTL: time.Second / 2})
	require.ErrorContains(t, err, "1s or more")
	_, err = redlock.New([]*redis.Client{master}, redlock.Options{})
	require.ErrorContains(t, err, "3 or more")
	_, err = redlock.New([]*redis.Client{master, master, master}, redlock.Options{})
	require.ErrorContains(t, err, "listed twice")
	_, err = lock.All(patient(t), lock.NewOwner(nil))
	require.ErrorContains(t, err, "at least one name")
}

func TestEachBackendImportsOnlyItsOwnClient(t *testing.T) {
	for pkg, own := range map[string]string{
		".": "", "./mysqllock": "", "./redislock": "go-redis/", "./redlock": "go-redis/ redsync", "./zklock": "zookeeper",
	} {
		dependencies, err := exec.Command("go", "list", "-deps", pkg).Output()
		require.NoError(t, err)
		for _, client := range []string{"go-redis/", "redsync", "zookeeper", "go-sql-driver", "go-mysql", "kafka"} {
			imported := strings.Contains(string(dependencies), client)
			require.Equal(t, strings.Contains(own, client), imported, "%s, %s", pkg, client)
		}
	}
}
