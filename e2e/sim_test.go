package e2e

import (
	"encoding/json"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/simulator"
)

// Each of this core's deletes is of the wrong key, and each of its marks is an hour ahead.
var wrongActions = mutation{"wrong actions", "invalidator/core/core.go", "func (c *Core) do(action Action) {", `RIGHT
	if !KEPT {
		switch a := action.(type) {
		case Delete:
			a.Targets = append(a.Targets[:0:0], a.Targets[0])
			a.Targets[0].Text = "other"
			action = a
		case WriteMark:
			a.Mark.FreshAsOf = c.now.Add(time.Hour)
			action = a
		}
	};`}

// A model of the daemon would give the same answers whatever the core did.
func TestSimRunsTheShippedCore(t *testing.T) {
	t.Parallel()
	mutant := buildMutant(t)
	sim := func(args string) (report simulator.Report) {
		command := exec.CommandContext(t.Context(), mutant, strings.Fields("sim --json "+args)...)
		command.Env = append(os.Environ(), mutationVariable+"="+wrongActions.name)
		output, err := command.Output()
		require.NoError(t, err)
		require.NoError(t, json.Unmarshal(output, &report))
		return report
	}

	// The shipped core heals all of these.
	for _, cells := range []string{
		"--strategy binlog --scenario two-writers,reader-during-write,cache-write-fails",
		"--strategy lease --scenario writer-crash,replica-lag-watched,early-event-barrier,daemon-down-bounded",
	} {
		for _, result := range sim(cells).Results {
			assert.Equal(t, simulator.Stuck, result.Verdict, "%s in %s", result.Strategy, result.Scenario)
		}
	}
	// A first delete, its retry and a second delete; then a first, a replica's, and the second of each.
	for schedule, want := range map[string]int{
		"cache-write-fails --schedule writer,reader,daemon:drop,time,daemon,time,daemon":                           3,
		"replica-lag-watched --schedule reader,reader,reader,writer,replica,daemon,time,daemon,time,daemon,daemon": 4,
	} {
		deletes := 0
		for _, step := range sim("--strategy binlog --scenario " + schedule).Results[0].Example.Steps {
			if step.Lane == "daemon" && !step.Wait {
				assert.Contains(t, step.Action, "DEL other")
				deletes++
			}
		}
		assert.Equal(t, want, deletes)
	}
	assert.Greater(t, sim("--load --strategy binlog --scenario stampede --duration 2s").Load[0].StaleShare, 0.25)
}
