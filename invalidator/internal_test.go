package invalidator

import (
	"errors"
	"log/slog"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/invalidator/redisstore"
	"github.com/cachecanal/cachecanal/invalidator/rules"
)

func TestTheLedgerWaitsForItsOldestBatchInBoundedMemory(t *testing.T) {
	l := newLedger(canal.State{})
	stuck := l.open(1, &canal.Batch{})
	var waiting []*entry // for their second deletes
	for range 10_000 {
		if waiting = append(waiting, l.open(1, &canal.Batch{})); len(waiting) > 10 {
			l.release(waiting[0])
			waiting = waiting[1:]
		}
	}
	require.Zero(t, l.done().sequence)
	require.Less(t, len(l.entries), 200)
	l.release(stuck)
	require.Equal(t, waiting[0].sequence-1, l.done().sequence)
}

func resumed(t *testing.T, from Checkpoint, replicas ...string) *Invalidator {
	rule, err := rules.Rule{Table: "shop.users", Keys: []string{"user:{id}"}}.Compile()
	require.NoError(t, err)
	return New(Config{Rules: rules.NewSet(rule), Settings: Settings{Replicas: replicas}, Logger: slog.New(slog.DiscardHandler)}, &from)
}

var knownRule = map[string][]string{"shop.users user:{id}": nil}

func TestAPromotedReplicaThatIsSlowToAnswerDoesNotPassForANewMaster(t *testing.T) {
	inv := resumed(t, Checkpoint{Columns: knownRule, Era: "era", Masters: map[string]string{"a": "A", "b": "B"}})
	w := &watcher{claimer: inv.newClaimer(), answered: map[string]bool{}}
	unchanged := visit{master: &redisstore.Master{Addr: "a"}, identity: "A", knownAt: "a"}
	w.accept([]visit{unchanged, {master: &redisstore.Master{Addr: "c"}, err: errors.New("CLUSTERDOWN")}}, "")
	require.Zero(t, inv.sweeper.count())
	w.accept([]visit{unchanged, {master: &redisstore.Master{Addr: "c"}, identity: "C", goBackTo: []record{{missing: true}}}}, "layout")
	require.Equal(t, 1, inv.sweeper.count())
	require.Equal(t, map[string]string{"a": "A", "c": "C"}, inv.masters)
}

func TestSweepsOwedToReplicasSurviveARestart(t *testing.T) {
	require.Equal(t, []string{"r"}, resumed(t, Checkpoint{}, "r").checkpoint().NewToReplicas, "a new rule")
	require.Equal(t, []string{"r"}, resumed(t, Checkpoint{Columns: knownRule, OwedToReplicas: []string{"r"}}, "r").checkpoint().OwedToReplicas)
	settled := resumed(t, Checkpoint{Columns: knownRule}, "r").checkpoint()
	require.Empty(t, append(settled.OwedToReplicas, settled.NewToReplicas...))
	require.Len(t, resumed(t, Checkpoint{Columns: knownRule, OwedToReplicas: []string{"removed"}}).checkpoint().Sweeps, 1)
}

func TestJobsLeftWithOtherBrokersAreSweptFor(t *testing.T) {
	from := Checkpoint{Settings: &Settings{Brokers: []string{"a", "b"}}}
	require.True(t, from.hasQueue(Settings{Brokers: []string{"b", "c"}}))
	require.False(t, from.hasQueue(Settings{Brokers: []string{"c"}}))
}

func TestAFirstSweepIsNoLongerCarefulOnceRowsAreKnownToHaveGone(t *testing.T) {
	template := &rules.Template{}
	for _, other := range []rules.Sweep{{Cause: canal.CauseDDL}, {Cause: rules.CauseCascade, Selective: true}} {
		for _, order := range [][]rules.Sweep{{{Cause: rules.CauseNewRule}, other}, {other, {Cause: rules.CauseNewRule}}} {
			var sweeps rules.Sweeps
			sweeps.Merge(rules.Sweeps{template: &order[0]})
			sweeps.Merge(rules.Sweeps{template: &order[1]})
			require.Equal(t, &rules.Sweep{Cause: other.Cause}, sweeps[template])
		}
	}
}
