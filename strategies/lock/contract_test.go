package lock_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/internal/servers"
	"github.com/cachecanal/cachecanal/internal/servertest"
	"github.com/cachecanal/cachecanal/strategies/lock"
)

// contract holds cases by name. One that starts with a kind and a slash is for that backend alone.
type contract map[string]func(*testing.T, backend)

// TestContract holds every backend to the same promises. The busy cases run first and one after another, so that
// they cannot starve the watchdogs of the timed ones.
func TestContract(t *testing.T) {
	t.Parallel()
	backends := map[string]backend{}
	for _, kind := range kinds {
		backends[kind] = startBackend(t, kind)
	}
	run := func(cases contract) {
		tests := map[string]func(*testing.T){}
		for name, test := range cases {
			only, _, particular := strings.Cut(name, "/")
			for kind, b := range backends {
				if !particular {
					tests[kind+"/"+name] = func(t *testing.T) { test(t, b) }
				} else if kind == only {
					tests[name] = func(t *testing.T) { test(t, b) }
				}
			}
		}
		together(t, tests)
	}
	t.Run("the docs", func(t *testing.T) { testTheDocs(t, backends) })
	run(contract{"processes exclude each other": testProcesses})
	run(contract{"multi-locks do not deadlock": testMultiDeadlock, "cancelled at any moment": testCancelledAnyMoment})
	run(contract{
		"try and unlock":         testTryAndUnlock,
		"any name":               testNames,
		"re-entry":               testReentry,
		"all or none":            testAllOrNone,
		"waiter woken":           testWoken,
		"cancelled while queued": testCancelledWaiting,
		"reply lost":             testReplyLost,
		"nothing left open":      testNothingLeftOpen,
		"holder outlives TTL":    testWatchdog,
		"holder killed":          testKilled,
		"holder paused":          testPaused,
		"connection cut":         testCut,
		"connection silent":      testSilent,
		"waiter cut":             testWaiterCut,

		"redis/brief outage":                testBriefOutage,
		"redis/key evicted":                 testRedisEvicted,
		"redis/ACL user":                    testRedisACL,
		"redis/failover":                    testRedisFailover,
		"redlock/brief outage":              testBriefOutage,
		"redlock/master left out":           testRedlockMasterLeftOut,
		"redlock/masters down":              testRedlockMastersDown,
		"zookeeper/brief outage":            testBriefOutage,
		"zookeeper/queue":                   testZooKeeperQueue,
		"zookeeper/shorter timeout granted": testZooKeeperGrantedTimeout,
		"zookeeper/waiter expired":          testZooKeeperWaiterExpired,
		"zookeeper/close":                   testZooKeeperClose,
		"zookeeper/digest":                  testZooKeeperDigest,
		"zookeeper/node deleted":            testZooKeeperNodeDeleted,
		"mysql/connection killed":           testConnectionKilled,
		"mariadb/connection killed":         testConnectionKilled,
	})
}

func testTryAndUnlock(t *testing.T, b backend) {
	one, other := b.client(t, long), b.client(t, long)
	ctx, cancel := context.WithCancel(patient(t))
	held, err := one.TryLock(ctx, t.Name())
	require.NoError(t, err)
	cancel()
	requireHeld(t, other, t.Name())
	requireHeld(t, one, t.Name())
	require.False(t, isLost(held), "a lock outlives the context that took it")
	_, fenced := held.Token()
	require.Equal(t, b.Kind == "zookeeper", fenced)

	mustUnlock(t, held)
	require.True(t, isLost(held))
	next := mustLock(t, other, t.Name())
	mustUnlock(t, held)
	requireHeld(t, one, t.Name())

	_ = next.Unlock(ctx) // A context that has ended must not strand the lock.
	mustUnlock(t, mustLock(t, one, t.Name()))
	_, err = one.TryLock(ctx, t.Name())
	require.ErrorIs(t, err, context.Canceled)
}

func testNames(t *testing.T, b backend) {
	one, other := b.client(t, long), b.client(t, long)
	huge := strings.Repeat("x", 2<<20)
	var locks []lock.Lock
	names := []string{
		"", " ", "a", "A", "a ", "a/b", "a_b", ".", "..", "/", "\x00", "\xff\xfe", "é", "😀", "{tag}", "{}", "*",
		`'); DROP TABLE t; -- \`, huge, huge + "y",
	}
	for _, name := range names {
		held, err := one.TryLock(patient(t), name)
		require.NoError(t, err, "%.20q", name)
		locks = append(locks, held)
	}
	for i, name := range names {
		requireHeld(t, other, name)
		mustUnlock(t, locks[i])
	}
}

func testProcesses(t *testing.T, b backend) {
	const processes, rounds = 3, 40
	journal := filepath.Join(t.TempDir(), "journal")
	startingGun := mustLock(t, b.client(t, long), t.Name())
	var children []*servers.Process
	for range processes {
		children = append(children, job{Backend: b, Name: t.Name(), TTL: long, Journal: journal, Rounds: rounds}.start(t))
	}
	mustUnlock(t, startingGun)
	for _, child := range children {
		require.Zero(t, child.Wait(servertest.Patience), child.Output())
	}
	text, err := os.ReadFile(journal)
	require.NoError(t, err)
	lines := strings.Split(strings.TrimSpace(string(text)), "\n")
	require.Len(t, lines, 2*processes*rounds)
	previous, fenced := startingGun.Token()
	for i := 0; i < len(lines); i += 2 {
		var pid, token uint64
		_, err := fmt.Sscanf(lines[i], "enter %d %d", &pid, &token)
		require.NoError(t, err)
		require.Equal(t, fmt.Sprint("leave ", pid, " ", token), lines[i+1])
		if fenced {
			require.Greater(t, token, previous)
		}
		previous = token
	}
}

func testWoken(t *testing.T, b backend) {
	n := b.network(t)
	holder, waiters := b.client(t, long), b.clientVia(t, long, n.dial)
	// The names fall on different shards.
	for i := range 3 {
		name := fmt.Sprint(t.Name(), i)
		held := mustLock(t, holder, name)
		waiter := lockInBackground(patient(t), waiters, name)
		requireWaiting(t, waiter, 1500*time.Millisecond)
		before, since := n.writes.Load(), time.Now()
		requireWaiting(t, waiter, time.Second)
		assert.Less(t, float64(n.writes.Load()-before)/time.Since(since).Seconds(), 50.0, "requests a second")
		mustUnlock(t, held)
		got := await(t, waiter)
		require.NoError(t, got.err)
		mustUnlock(t, got.held)
	}
}

func testCancelledWaiting(t *testing.T, b backend) {
	holder, waiters := b.client(t, long), b.client(t, long)
	held := mustLock(t, holder, t.Name())
	ctx, cancel := context.WithCancel(patient(t))
	quitter := lockInBackground(ctx, waiters, t.Name())
	requireWaiting(t, quitter, 300*time.Millisecond)
	stayer := lockInBackground(patient(t), waiters, t.Name())
	requireWaiting(t, stayer, 300*time.Millisecond)

	cancel()
	require.ErrorIs(t, await(t, quitter).err, context.Canceled)
	ctx, cancel = context.WithTimeout(patient(t), 100*time.Millisecond)
	defer cancel()
	_, err := waiters.Lock(ctx, t.Name())
	require.ErrorIs(t, err, context.DeadlineExceeded)
	requireWaiting(t, stayer, 1500*time.Millisecond)

	mustUnlock(t, held)
	got := await(t, stayer)
	require.NoError(t, got.err)
	mustUnlock(t, got.held)
	mustUnlock(t, mustLock(t, holder, t.Name()))
}

// A caller that gives up while its request is on the way must not leave the lock held.
func testCancelledAnyMoment(t *testing.T, b backend) {
	hasty, other := b.client(t, long), b.client(t, long)
	for i := range 40 {
		ctx, cancel := context.WithTimeout(patient(t), time.Duration(i*i)*5*time.Microsecond)
		held, err := hasty.Lock(ctx, t.Name())
		cancel()
		if err == nil {
			mustUnlock(t, held)
		} else {
			require.ErrorIs(t, err, context.DeadlineExceeded)
		}
		mustUnlock(t, mustLock(t, other, t.Name()))
	}
}

// Each round loses a different reply of one cycle, after the server has acted on the request.
func testReplyLost(t *testing.T, b backend) {
	n := b.network(t)
	unlucky, other := b.clientVia(t, long, n.dial), b.client(t, long)
	for reply := int64(1); ; reply++ {
		n.dropIn.Store(0)
		mustUnlock(t, mustLock(t, unlucky, t.Name()))
		n.dropIn.Store(reply)
		owner := lock.NewOwner(unlucky)
		outer, err := owner.Lock(patient(t), t.Name())
		if b.isSQL() && err != nil {
			require.NotErrorIs(t, err, lock.ErrHeld)
		} else {
			require.NoError(t, err, "reply %d", reply)
			if !b.isSQL() { // There a lost reply is a lost connection, and so a lost lock.
				mustUnlock(t, mustLock(t, owner, t.Name()))
				requireHeld(t, other, t.Name())
			}
			if err := outer.Unlock(patient(t)); !b.isSQL() {
				require.NoError(t, err, "reply %d", reply)
			}
		}
		mustUnlock(t, mustLock(t, other, t.Name()))
		if n.dropIn.Load() > 0 {
			require.Greater(t, reply, int64(3), "too few replies were lost")
			return
		}
	}
}

func testNothingLeftOpen(t *testing.T, b backend) {
	n := b.network(t)
	c := b.clientVia(t, long, n.dial)
	if b.isSQL() {
		c.db.SetMaxOpenConns(2) // One holds and one waits, however many goroutines there are.
	}
	var running sync.WaitGroup
	for range 20 {
		running.Go(func() {
			if held, err := c.Lock(patient(t), t.Name()); assert.NoError(t, err) {
				assert.NoError(t, held.Unlock(patient(t)))
			}
		})
	}
	running.Wait()
	if b.isSQL() {
		require.Zero(t, c.db.Stats().InUse)
		var restored bool
		require.NoError(t, c.db.QueryRow("SELECT @@session.wait_timeout = @@global.wait_timeout").Scan(&restored))
		require.True(t, restored)
	}
	c.close()
	servertest.Eventually(t, func() error {
		if open := n.open.Load(); open != 0 {
			return fmt.Errorf("%d connections are open", open)
		}
		return nil
	})
}

func testWatchdog(t *testing.T, b backend) {
	held := mustLock(t, b.client(t, b.short()), t.Name())
	waiter := lockInBackground(patient(t), b.client(t, b.short()), t.Name())
	requireWaiting(t, waiter, b.short()+2*time.Second)
	require.False(t, isLost(held))
	mustUnlock(t, held)
	got := await(t, waiter)
	require.NoError(t, got.err)
	require.False(t, isLost(got.held), "a long wait does not use up the TTL")
	mustUnlock(t, got.held)
}

func testKilled(t *testing.T, b backend) {
	child := job{Backend: b, Name: t.Name(), TTL: b.short()}.start(t)
	c := b.client(t, long)
	requireHeld(t, c, t.Name())
	waiter := lockInBackground(patient(t), c, t.Name())
	child.Kill()
	got := await(t, waiter)
	require.NoError(t, got.err)
	mustUnlock(t, got.held)
}

func testPaused(t *testing.T, b backend) {
	child := job{Backend: b, Name: t.Name(), TTL: b.short()}.start(t)
	child.Signal(syscall.SIGSTOP)
	c := b.client(t, long)
	held := mustLock(t, c, t.Name())
	child.Signal(syscall.SIGCONT)
	require.Zero(t, child.Wait(servertest.Patience), child.Output())
	require.Contains(t, child.Output(), "lost: true ErrLost: true")

	var stale uint64
	_, err := fmt.Sscanf(child.Output(), "ready %d", &stale)
	require.NoError(t, err)
	if token, fenced := held.Token(); fenced {
		require.Greater(t, token, stale)
	}
	requireHeld(t, c, t.Name())
	mustUnlock(t, held)
}

func testCut(t *testing.T, b backend) {
	n := b.network(t)
	c := b.clientVia(t, b.short(), n.dial)
	held := mustLock(t, c, t.Name())
	lost := held.Lost()
	n.each((*servers.Link).Cut)
	next := mustLock(t, b.client(t, long), t.Name())
	if !b.isSQL() { // MySQL frees the lock as the connection closes, which no client can get ahead of.
		require.True(t, isLost(held), "the next holder started first")
	}
	await(t, lost)
	_, err := c.TryLock(patient(t), t.Name())
	require.Error(t, err)
	require.NotErrorIs(t, err, lock.ErrHeld, "an outage is not contention")

	n.each((*servers.Link).Mend)
	require.ErrorIs(t, held.Unlock(patient(t)), lock.ErrLost)
	mustUnlock(t, next)
	servertest.Eventually(t, func() error {
		again, err := c.Lock(patient(t), t.Name())
		if err != nil {
			return err
		}
		return again.Unlock(patient(t))
	})
}

// Requests vanish and nothing closes, so only the holder's own clock can warn it.
func testSilent(t *testing.T, b backend) {
	n := b.network(t)
	c := b.clientVia(t, b.short(), n.dial)
	held := mustLock(t, c, t.Name())
	lost := held.Lost()
	n.deaf.Store(true)

	ctx, cancel := context.WithTimeout(patient(t), 100*time.Millisecond)
	defer cancel()
	_, err := c.Lock(ctx, t.Name()+"2")
	require.ErrorIs(t, err, context.DeadlineExceeded)

	next := mustLock(t, b.client(t, long), t.Name())
	require.True(t, isLost(held), "the next holder started first")
	await(t, lost)
	require.ErrorIs(t, held.Unlock(patient(t)), lock.ErrLost)
	mustUnlock(t, next)
}

// The release happens while the waiter cannot hear of it. The waiter may fail, but must not sleep on or block others.
func testWaiterCut(t *testing.T, b backend) {
	n := b.network(t)
	holder := b.client(t, long)
	held := mustLock(t, holder, t.Name())
	waiter := lockInBackground(patient(t), b.clientVia(t, long, n.dial), t.Name())
	requireWaiting(t, waiter, time.Second)
	n.each((*servers.Link).Cut)
	mustUnlock(t, held)
	n.each((*servers.Link).Mend)
	if got := await(t, waiter); got.err == nil {
		mustUnlock(t, got.held)
	} else {
		require.NotErrorIs(t, got.err, context.DeadlineExceeded)
	}
	mustUnlock(t, mustLock(t, holder, t.Name()))
}

func testReentry(t *testing.T, b backend) {
	c := b.client(t, long)
	owner, stranger := lock.NewOwner(c), lock.NewOwner(c)
	outer := mustLock(t, owner, t.Name())
	inner, err := owner.TryLock(patient(t), t.Name())
	require.NoError(t, err)
	mustUnlock(t, mustLock(t, owner, t.Name()))
	mustUnlock(t, inner)
	mustUnlock(t, inner)
	requireHeld(t, stranger, t.Name())
	require.False(t, isLost(outer))

	// Two waiters of one owner both get in.
	first, second := lockInBackground(patient(t), stranger, t.Name()), lockInBackground(patient(t), stranger, t.Name())
	mustUnlock(t, outer)
	for _, got := range []outcome{await(t, first), await(t, second)} {
		require.NoError(t, got.err)
		requireHeld(t, owner, t.Name())
		mustUnlock(t, got.held)
	}
	mustUnlock(t, mustLock(t, owner, t.Name()))
}

func testAllOrNone(t *testing.T, b backend) {
	one, other := b.client(t, long), b.client(t, long)
	x, y, z := t.Name()+"x", t.Name()+"y", t.Name()+"z"
	obstacle := mustLock(t, other, z)
	_, err := lock.TryAll(patient(t), one, z, y, x)
	require.ErrorIs(t, err, lock.ErrHeld)
	ctx, cancel := context.WithTimeout(patient(t), 300*time.Millisecond)
	defer cancel()
	_, err = lock.All(ctx, one, z, y, x)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	mustUnlock(t, mustLock(t, other, x))
	mustUnlock(t, mustLock(t, other, y))
	mustUnlock(t, obstacle)

	all, err := lock.All(patient(t), one, z, x, y, x)
	require.NoError(t, err)
	for _, name := range []string{x, y, z} {
		requireHeld(t, other, name)
		_, fenced := all.TokenOf(name)
		require.Equal(t, b.Kind == "zookeeper", fenced)
	}
	mustUnlock(t, all)
	require.True(t, isLost(all))
}

func testMultiDeadlock(t *testing.T, b backend) {
	x, y, z := t.Name()+"x", t.Name()+"y", t.Name()+"z"
	var running sync.WaitGroup
	for _, names := range [][]string{{x, y}, {y, x}, {y, z}, {z, x}} {
		c := b.client(t, long)
		running.Go(func() {
			for range 15 {
				all, err := lock.All(patient(t), c, names...)
				if !assert.NoError(t, err) {
					return
				}
				assert.NoError(t, all.Unlock(patient(t)))
			}
		})
	}
	running.Wait()
}
