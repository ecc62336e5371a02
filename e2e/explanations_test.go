package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/internal/servers"
)

func TestReportAndWhySayWhatTheyCannotSee(t *testing.T) {
	t.Parallel()
	w := newWorld(t, servers.MariaDB)
	w.cacheUsers(3)
	w.daemon.Rule("shop.users", "user:{id}", "name:{user_name|lower}")["tags"] = "pages:{id}"
	report := w.daemon.Run("report").Stdout
	require.Contains(t, report, "says nothing about pages:{id}")
	require.Contains(t, report, "No stuck key among those checked")

	w.daemon.Start("--from-now")
	require.Contains(t, w.why("page:1"), "only while a tag lists it")
	require.Contains(t, w.why("name:Ann"), "In lower case it would match name:{user_name|lower}")

	w.links["redis"].Cut()
	for _, command := range []string{"report", "bigkeys", "sweep"} {
		result := w.daemon.Run(command)
		require.Equal(t, 1, result.Status, command)
		require.NotContains(t, result.Stderr, "retried", command)
	}
}
