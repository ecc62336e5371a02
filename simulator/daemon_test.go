package simulator

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/strategies"
)

// Each timeline has the core's deletes and the waits between them, and none of its visits or saves.
func TestTheDaemonsTimelines(t *testing.T) {
	for name, c := range map[string]struct {
		scenario       Scenario
		schedule, want string
	}{
		"a failed delete is retried at the next visit": {
			Scenario{Writers: 1, Fault: Drop}, "writer daemon:drop time daemon time daemon",
			"COMMIT 99, DEL: fails, waits 250ms, DEL, waits 770ms, DEL",
		},
		"so is a second delete": {
			Scenario{Writers: 1, Fault: LoseReply}, "writer daemon time daemon:lose-reply time daemon",
			"COMMIT 99, DEL, waits 1.02s, DEL: no reply, waits 230ms, DEL",
		},
		"commits during a delete make one batch, and share its second delete": {
			Scenario{Writers: 3}, "writer-A writer-B writer-C daemon daemon time daemon",
			"COMMIT 99, COMMIT 98, COMMIT 97, DEL, DEL, waits 1.02s, DEL",
		},
		"a late replica gets two deletes of its own": {
			Scenario{Writers: 1, ReadFrom: Replica, DaemonWaits: true}, "writer daemon time time daemon replica daemon time daemon",
			"COMMIT 99, DEL, waits 20ms, waits 1s, DEL, catches up, DEL, waits 1s, DEL",
		},
	} {
		history, err := Replay(t.Context(), strategies.Binlog(), c.scenario, strings.Fields(c.schedule), nil)
		require.NoError(t, err, name)
		var actions []string
		for _, step := range history.Steps[1:] {
			actions = append(actions, step.Action)
		}
		assert.Equal(t, c.want, strings.Join(actions, ", "), name)
	}
}

func TestTheDaemonAloneMendsEachFaultUnderLeases(t *testing.T) {
	t.Parallel()
	for _, scenario := range []Scenario{
		{Writers: 2, Readers: 1, SlowReaders: true, Warm: true, Fault: Drop},
		{Writers: 1, Readers: 1, SlowReaders: true, Tagged: true, Fault: Drop},
		{Writers: 1, Readers: 1, SlowReaders: true, Tagged: true, Fault: LoseReply},
		{Writers: 1, Readers: 1, SlowReaders: true, ReadFrom: Replica, DaemonWaits: true},
	} {
		assert.Equal(t, Heals, explore(t, leftToTheDaemon(), scenario).Verdict, "%+v", scenario)
	}
}
