package main

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/internal/servertest"
)

func TestMain(m *testing.M) {
	if os.Getenv(sellerVariable) != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

func TestOnlyTheShopWithoutALockOversells(t *testing.T) {
	t.Setenv("GORACE", "atexit_sleep_ms=0")
	store := servertest.Redis(t)
	var out strings.Builder
	servertest.Started(t, run(t.Context(), []string{"-redis", store.Addr}, &out))
	t.Log(out.String())
	rows := strings.Split(strings.TrimSpace(out.String()), "\n")[3:]
	require.Len(t, rows, len(lockKinds))
	for _, row := range rows {
		var kind string
		var sold int
		_, err := fmt.Sscan(row, &kind, &sold)
		require.NoError(t, err)
		if kind == "none" {
			require.Greater(t, sold, 5000)
		} else {
			require.Equal(t, 5000, sold, kind)
		}
	}
	require.Empty(t, store.Client.Keys(t.Context(), "*").Val(), "a user's Redis is left as it was")
}

func TestAnUnknownLockIsRefused(t *testing.T) {
	require.ErrorContains(t, run(t.Context(), []string{"-lock", "etcd"}, nil), "choose from none, redis")
}
