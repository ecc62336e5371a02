package main

import (
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/internal/servertest"
)

func TestSharesSumExactlyAndStayInBounds(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for round := range 2000 {
		count := 1 + random.IntN(20)
		cents := []int64{int64(count), int64(count) + random.Int64N(30), 1e6, math.MaxInt64}[round%4]
		shares, err := split(random, cents, count)
		require.NoError(t, err)
		require.Len(t, shares, count)
		for i, share := range shares {
			if share < 1 || uint64(share) > 2*uint64(cents)/uint64(count-i) {
				t.Fatalf("round %d: share %d of %v is out of bounds", round, i, shares)
			}
			cents -= share
		}
		require.Zero(t, cents)
	}
}

func TestNoPositionIsFavoured(t *testing.T) {
	const rounds = 20000
	random := rand.New(rand.NewPCG(1, 1))
	var means [10]float64
	for range rounds {
		shares, _ := split(random, 10000, len(means))
		for i, share := range shares {
			means[i] += float64(share) / rounds
		}
	}
	for _, mean := range means {
		require.InDelta(t, 1000, mean, 20)
	}
}

func TestImpossiblePacketsAreRefused(t *testing.T) {
	_, err := split(nil, 9, 10)
	require.EqualError(t, err, "10 shares need at least 10 cents, not 9")
	_, err = split(nil, 9, 0)
	require.ErrorContains(t, err, "from 1 to")
}

func TestEachShareGoesToOneUserUntilThePacketExpires(t *testing.T) {
	ctx, client := t.Context(), servertest.Redis(t).Client
	shares, err := split(rand.New(rand.NewPCG(1, 1)), math.MaxInt64, 200)
	require.NoError(t, err)
	p, err := send(ctx, client, shares)
	require.NoError(t, err)
	won, err := rush(ctx, p, 500)
	require.NoError(t, err)
	require.ElementsMatch(t, shares, slices.DeleteFunc(won, func(share int64) bool { return share == 0 }))
	_, err = p.grab(ctx, "late")
	require.ErrorIs(t, err, errEmpty)

	require.InDelta(t, 24, client.TTL(ctx, p.key).Val().Hours(), 0.05)
	require.NoError(t, client.ExpireAt(ctx, p.key, time.Unix(1, 0)).Err())
	_, err = p.grab(ctx, "0")
	require.ErrorIs(t, err, errExpired)
	require.Zero(t, client.DBSize(ctx).Val())
}

func TestRun(t *testing.T) {
	var out strings.Builder
	servertest.Started(t, run(t.Context(), nil, &out))
	require.Contains(t, out.String(), "10 users got 100.00 in all.")
}
