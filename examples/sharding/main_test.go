package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/internal/servers"
	"github.com/cachecanal/cachecanal/internal/servertest"
)

func TestAFifthShardMovesAFifthOfTheKeysExceptUnderModulo(t *testing.T) {
	t.Parallel()
	var out strings.Builder
	servertest.Started(t, run(t.Context(), nil, &out))
	t.Log(out.String())
	want := map[string][2]float64{"modulo": {80, 80}, "Ring": {20, 20}, "Cluster": {20, 0}}
	rows := strings.Split(strings.TrimSpace(out.String()), "\n")[3:]
	require.Len(t, rows, len(want))
	for _, row := range rows {
		var name string
		var moved, missed float64
		_, err := fmt.Sscanf(row, "%s %f%% %f%%", &name, &moved, &missed)
		require.NoError(t, err)
		require.InDelta(t, want[name][0], moved, 2, row) // seven standard deviations
		require.InDelta(t, want[name][1], missed, want[name][1]/10, row)
	}
}

func TestAUsersServersAreLeftAsTheyWere(t *testing.T) {
	t.Parallel()
	var theirs servers.RedisGroup
	for range shards {
		theirs = append(theirs, servertest.Redis(t))
	}
	var out strings.Builder
	require.NoError(t, run(t.Context(), []string{"-keys", "500", "-redis", strings.Join(theirs.Addrs(), ",")}, &out))
	require.Contains(t, out.String(), "Ring")
	for _, server := range theirs {
		require.Zero(t, server.Client.DBSize(t.Context()).Val())
	}
	require.ErrorContains(t, run(t.Context(), []string{"-redis", theirs[0].Addr}, &out), "5 different addresses")
}
