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
	sell := func(args ...string) map[string]int {
		var out strings.Builder
		servertest.Started(t, run(t.Context(), append(args, "-redis", store.Addr), &out))
		sales := map[string]int{}
		for _, row := range strings.Split(strings.TrimSpace(out.String()), "\n")[3:] {
			var kind string
			var sold int
			_, err := fmt.Sscan(row, &kind, &sold)
			require.NoError(t, err)
			sales[kind] = sold
		}
		return sales
	}
	sales := sell("-lock", "none,redis")
	require.Greater(t, sales["none"], 5000)
	require.Equal(t, 5000, sales["redis"])
	// The slower locks would spend a minute of CPU on the full stock.
	require.Equal(t, map[string]int{"redlock": 200, "zookeeper": 200, "mysql": 200},
		sell("-lock", "redlock,zookeeper,mysql", "-stock", "200"))
	require.Empty(t, store.Client.Keys(t.Context(), "*").Val(), "a user's Redis is left as it was")
}

func TestAnUnknownLockIsRefused(t *testing.T) {
	require.ErrorContains(t, run(t.Context(), []string{"-lock", "etcd"}, nil), "choose from none, redis")
}
