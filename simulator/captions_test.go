package simulator

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/strategies"
)

// --schedule can draw any schedule, and not only the examples.
func TestEveryActionHasWords(t *testing.T) {
	t.Parallel()
	var r runner
	defer r.close()
	actions := map[string]bool{}
	for _, strategy := range strategies.All() {
		for _, scenario := range Scenarios() {
			var search search
			for more := true; more; more = search.advance() {
				history, err := r.run(t.Context(), strategy, scenario, nil, search.choose)
				require.NoError(t, err)
				for _, step := range history.Steps[1:] {
					actions[step.withoutFault()] = true
				}
			}
		}
	}
	for action := range actions {
		assert.True(t, slices.ContainsFunc(phrases(), func(p phrase) bool { return p.action.MatchString(action) }), action)
	}
	assert.Equal(t, "sends DEL other", wordsFor("DEL other"))
}

func TestCaptionsSayWhoDidWhat(t *testing.T) {
	for _, c := range []struct {
		strategy       strategies.Strategy
		scenario, want string
	}{
		{strategies.DBThenSet(), "two-writers", "Writer B commits 98 to the database."},
		{strategies.DBThenDelete(), "cache-write-fails", "The writer sends DEL, which never reaches Redis."},
		{strategies.DBThenDelete(), "warm-reader", "The reader returns 100 to its caller: a stale read."},
		{strategies.DoubleCheckedLock(nil), "lost-reply", "The reader takes the key's lock, but the reply is lost"},
		{strategies.Binlog(), "writer-crash", "The daemon deletes the key. The daemon waits 1.02s. The daemon deletes the key again."},
		{strategies.Binlog(), "replica-lag", "The reader loads the old 100, from a replica"},
		{strategies.Binlog(), "daemon-down", "The daemon stays down for 6s."},
	} {
		var story strings.Builder
		for _, step := range explore(t, c.strategy, scenarioNamed(c.scenario)).Example.Steps {
			story.WriteString(step.Caption + " ")
		}
		assert.Contains(t, story.String(), c.want)
	}
}
