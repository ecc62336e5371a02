package lock_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/internal/servertest"
	"github.com/cachecanal/cachecanal/strategies/lock"
	"github.com/cachecanal/cachecanal/strategies/lock/redislock"
)

func TestALossReachesOwnersAndMultiLocks(t *testing.T) {
	t.Parallel()
	server := servertest.Redis(t)
	b := backend{Kind: "redis", Addrs: []string{server.Addr}}
	c := b.client(t, short)
	owner := lock.NewOwner(c)
	outer, obstacle := mustLock(t, owner, "owned"), mustLock(t, b.client(t, long), "z")
	all, err := lock.All(patient(t), owner, "owned", "other")
	require.NoError(t, err)
	lost := all.Lost()

	// This one loses "y" while it waits for "z", and must not return until it has both.
	waiter := make(chan outcome, 1)
	go func() {
		held, err := lock.All(patient(t), c, "y", "z")
		waiter <- outcome{held, err}
	}()
	require.Eventually(t, func() bool { return server.Client.Del(patient(t), redislock.Key("y")).Val() == 1 },
		servertest.Patience, 10*time.Millisecond)
	sentinel := mustLock(t, c, "taken after y")
	require.NoError(t, server.Client.Del(patient(t), redislock.Key("owned"), redislock.Key("taken after y")).Err())

	await(t, lost)
	_, err = owner.Lock(patient(t), "owned")
	require.ErrorIs(t, err, lock.ErrLost)
	require.ErrorIs(t, all.Unlock(patient(t)), lock.ErrLost)
	require.ErrorIs(t, outer.Unlock(patient(t)), lock.ErrLost)
	mustUnlock(t, mustLock(t, owner, "owned"))
	mustUnlock(t, mustLock(t, c, "other"))

	await(t, sentinel.Lost())
	require.ErrorIs(t, sentinel.Unlock(patient(t)), lock.ErrLost)
	requireWaiting(t, waiter, time.Second)
	mustUnlock(t, obstacle)
	got := await(t, waiter)
	require.NoError(t, got.err)
	mustUnlock(t, got.held)
}
