package lock_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/internal/servers"
	"github.com/cachecanal/cachecanal/internal/servertest"
	"github.com/cachecanal/cachecanal/strategies/lock"
	"github.com/cachecanal/cachecanal/strategies/lock/zklock"
)

func zooKeeperAdmin(t *testing.T, b backend) *zk.Conn {
	admin, _, err := zk.Connect(b.Addrs, long, zk.WithLogInfo(false))
	require.NoError(t, err)
	t.Cleanup(admin.Close)
	return admin
}

func testZooKeeperQueue(t *testing.T, b backend) {
	holder := b.client(t, long)
	queue := holder.Locker.(*zklock.Locker).Path(t.Name())
	held := mustLock(t, holder, t.Name())
	var waiters []<-chan outcome
	for range 4 {
		waiters = append(waiters, lockInBackground(patient(t), b.client(t, long), t.Name()))
		// The server lists each watched node, and below it each session that watches it.
		servertest.Eventually(t, func() error {
			listing, err := b.zookeeper.Ask("wchp")
			nodes, watches, ours := 0, 0, false
			for line := range strings.Lines(listing) {
				if !strings.HasPrefix(line, "\t") {
					if ours = strings.HasPrefix(line, queue+"/"); ours {
						nodes++
					}
				} else if ours {
					watches++
				}
			}
			if err == nil && (nodes != len(waiters) || watches != len(waiters)) {
				return fmt.Errorf("%d waiters have %d watches on %d nodes", len(waiters), watches, nodes)
			}
			return err
		})
	}
	for _, waiter := range waiters {
		mustUnlock(t, held)
		got := await(t, waiter)
		require.NoError(t, got.err)
		held = got.held
	}
	mustUnlock(t, held)

	admin := zooKeeperAdmin(t, b)
	servertest.Eventually(t, func() error {
		exists, _, err := admin.Exists(queue)
		if exists {
			return errors.New("the empty queue is still there")
		}
		return err
	})
	afresh := mustLock(t, holder, t.Name())
	requireLaterToken(t, held, afresh)
	mustUnlock(t, afresh)
}

func requireLaterToken(t *testing.T, earlier, later lock.Lock) {
	t.Helper()
	before, _ := earlier.Token()
	after, _ := later.Token()
	require.Greater(t, after, before)
}

func testZooKeeperGrantedTimeout(t *testing.T, b backend) {
	require.Equal(t, 2*time.Minute, b.client(t, time.Hour).Locker.(*zklock.Locker).SessionTimeout())
}

func testZooKeeperWaiterExpired(t *testing.T, b backend) {
	n, holder, admin := b.network(t), b.client(t, long), zooKeeperAdmin(t, b)
	queue := holder.Locker.(*zklock.Locker).Path(t.Name())
	awaitNodes := func(want int) {
		servertest.Eventually(t, func() error {
			nodes, _, err := admin.Children(queue)
			if len(nodes) != want {
				return errors.Join(fmt.Errorf("the queue is %v", nodes), err)
			}
			return nil
		})
	}
	held := mustLock(t, holder, t.Name())
	waiter := lockInBackground(patient(t), b.clientVia(t, b.short(), n.dial), t.Name())
	servertest.Eventually(t, func() error {
		if listing, _ := b.zookeeper.Ask("wchp"); !strings.Contains(listing, queue) {
			return errors.New("the waiter is not watching yet")
		}
		return nil
	})
	requireWaiting(t, waiter, 300*time.Millisecond)
	n.each((*servers.Link).Cut)
	awaitNodes(1)
	n.each((*servers.Link).Mend)
	awaitNodes(2)
	mustUnlock(t, held)
	got := await(t, waiter)
	require.NoError(t, got.err)
	mustUnlock(t, got.held)
}

func testZooKeeperClose(t *testing.T, b backend) {
	c := b.client(t, long)
	held := mustLock(t, c, t.Name())
	waiter := lockInBackground(patient(t), c, t.Name())
	requireWaiting(t, waiter, 300*time.Millisecond)
	c.close()
	require.True(t, isLost(held))
	require.ErrorIs(t, held.Unlock(patient(t)), lock.ErrLost)
	require.ErrorIs(t, await(t, waiter).err, zklock.ErrClosed)
	mustUnlock(t, mustLock(t, b.client(t, long), t.Name()))
}

func testZooKeeperDigest(t *testing.T, b backend) {
	options := zklock.Options{Root: "/private/locks", Digest: "shop:secret"}
	member, err := zklock.Connect(patient(t), b.Addrs, options)
	require.NoError(t, err)
	defer member.Close()
	mustUnlock(t, mustLock(t, member, t.Name()))

	options.Digest = "shop:wrong"
	outsider, err := zklock.Connect(patient(t), b.Addrs, options)
	if err == nil { // Newer servers refuse it at once.
		defer outsider.Close()
		_, err = outsider.TryLock(patient(t), t.Name())
	}
	require.ErrorIs(t, err, zk.ErrNoAuth)

	_, err = zklock.Connect(patient(t), b.Addrs, zklock.Options{Root: "locks/"})
	require.ErrorContains(t, err, "absolute path")
	_, err = zklock.Connect(patient(t), []string{servers.FreeAddr()}, zklock.Options{SessionTimeout: time.Second})
	require.ErrorContains(t, err, "in ZooKeeper at")
}

func testZooKeeperNodeDeleted(t *testing.T, b backend) {
	c, admin := b.client(t, 3*short), zooKeeperAdmin(t, b)
	queue := c.Locker.(*zklock.Locker).Path(t.Name())
	held := mustLock(t, c, t.Name())
	nodes, _, err := admin.Children(queue)
	require.NoError(t, err)
	require.NoError(t, admin.Delete(queue+"/"+nodes[0], -1))
	await(t, held.Lost())
	require.ErrorContains(t, held.Unlock(patient(t)), "its node is gone")
}

func TestZooKeeperFailover(t *testing.T) {
	t.Parallel()
	ensemble := servertest.ZooKeeperEnsemble(t)
	b := backend{Kind: "zookeeper"}
	for _, server := range ensemble {
		b.Addrs = append(b.Addrs, server.Addr)
	}
	other := b.client(t, long)
	held := mustLock(t, b.client(t, long), t.Name())
	waiter := lockInBackground(patient(t), other, t.Name())
	leader := slices.IndexFunc(ensemble, func(server *servers.ZooKeeper) bool {
		status, _ := server.Ask("srvr")
		return strings.Contains(status, "Mode: leader")
	})
	require.NotEqual(t, -1, leader)
	ensemble[leader].Kill()

	requireHeld(t, other, t.Name())
	require.False(t, isLost(held))
	mustUnlock(t, held)
	got := await(t, waiter)
	require.NoError(t, got.err)
	requireLaterToken(t, held, got.held)
	mustUnlock(t, got.held)
}
