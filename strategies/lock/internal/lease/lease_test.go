package lease_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/strategies/lock"
	"github.com/cachecanal/cachecanal/strategies/lock/internal/lease"
)

// server records on synctest's clock the seconds at which it is called.
type server struct {
	began              time.Time
	mu                 sync.Mutex
	renewals, releases []float64
}

func (s *server) note(calls *[]float64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	*calls = append(*calls, time.Since(s.began).Seconds())
}

func (s *server) grant(renew func(context.Context) error) lease.Grant {
	s.began = time.Now()
	return lease.Grant{
		Asked: s.began, TTL: 30 * time.Second,
		Renew:   func(ctx context.Context) error { s.note(&s.renewals); return renew(ctx) },
		Release: func(context.Context) error { s.note(&s.releases); return nil },
	}
}

func TestRenewsAtAThirdAndRetriesSooner(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s server
		held, err := lease.Start(s.grant(func(context.Context) error {
			if len(s.renewals) == 3 {
				return errors.New("timeout")
			}
			return nil
		}))
		require.NoError(t, err)
		time.Sleep(45 * time.Second)
		require.NoError(t, held.Unlock(t.Context()))
		require.Equal(t, []float64{10, 20, 30, 31, 41, 45}, s.renewals)
		require.Equal(t, []float64{45}, s.releases)
	})
}

func TestLossIsSignalledBeforeExpiryAndFreedWithoutUnlock(t *testing.T) {
	for name, renew := range map[string]func(context.Context) error{
		"hangs":        func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() },
		"fails":        func(context.Context) error { return errors.New("refused") },
		"answers late": func(ctx context.Context) error { time.Sleep(18 * time.Second); return ctx.Err() },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var s server
				held, err := lease.Start(s.grant(renew))
				require.NoError(t, err)
				<-held.Lost()
				require.Equal(t, 27*time.Second, time.Since(s.began))
				time.Sleep(time.Minute)
				require.ErrorIs(t, held.Unlock(t.Context()), lock.ErrLost)
				s.mu.Lock()
				defer s.mu.Unlock()
				require.Equal(t, []float64{30}, s.releases)
			})
		})
	}
}

func TestAGrantThatExpiredOnTheWayIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s server
		grant := s.grant(func(context.Context) error { return lock.ErrLost })
		time.Sleep(time.Minute)
		_, err := lease.Start(grant)
		require.Error(t, err)
		require.Len(t, s.releases, 1)
	})
}
