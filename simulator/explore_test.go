package simulator

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/strategies"
)

func scenarioNamed(name string) Scenario {
	all := Scenarios()
	return all[slices.IndexFunc(all, func(s Scenario) bool { return s.Name == name })]
}

func explore(t *testing.T, strategy strategies.Strategy, scenario Scenario) Result {
	t.Helper()
	result, err := Explore(t.Context(), strategy, scenario, DefaultLimit)
	require.NoError(t, err)
	require.True(t, result.Complete)
	return result
}

func TestVerdicts(t *testing.T) {
	t.Parallel()
	// Whether a value can get stuck, in the order of Scenarios: the five races and crashes; warm-reader,
	// cache-write-fails, lost-reply, stampede; replica-lag and early-event, each unguarded and guarded; old-transaction;
	// daemon-down, without and with a bound.
	want := map[string]string{
		"db-then-set":         "YYYYY ---- YYYYY YY",
		"set-then-db":         "YYYYY ---- YYYYY YY",
		"delete-then-db":      "-YY-Y YY-- YYYYY YY",
		"double-delete":       "-Y--Y ---- YYYYY YY",
		"db-then-delete":      "-YYYY -Y-- YYYYY YY",
		"double-checked-lock": "-YYYY -Y-- YYYYY YY",
		"binlog":              "-Y--- ---- Y-Y-Y YY",
		"lease":               "----- ---- Y-Y-Y Y-",
	}
	results, err := Matrix(t.Context(), strategies.All(), Scenarios(), DefaultLimit)
	require.NoError(t, err)
	got := map[string]string{}
	for i, result := range results {
		require.True(t, result.Complete)
		got[result.Strategy] += map[bool]string{true: "Y", false: "-"}[*result.Stuck]
		if length := len(got[result.Strategy]); length == 5 || length == 10 || length == 16 {
			got[result.Strategy] += " "
		}
		if result.Scenario == "stampede" {
			collapses := result.Strategy == "lease" || result.Strategy == "double-checked-lock"
			assert.Equal(t, map[bool]int{true: 1, false: 3}[collapses], result.MaxLoads, result.Strategy)
			for _, lane := range []string{"reader A", "reader B", "reader C"} {
				began := slices.IndexFunc(result.Example.Steps, func(s Step) bool { return s.Lane == lane })
				assert.Equal(t, "GET → miss", result.Example.Steps[began].Action, "%s under %s", lane, result.Strategy)
			}
		}
		strategy := strategies.All()[i/len(Scenarios())]
		replayed, err := Replay(t.Context(), strategy, scenarioNamed(result.Scenario), result.Example.Schedule, nil)
		require.NoError(t, err)
		assert.Equal(t, result.Example, replayed)
	}
	assert.Equal(t, want, got)
}

func TestEveryInterleavingIsTriedOnce(t *testing.T) {
	// Three writers of two steps each can be merged in 6!/(2!2!2!) ways.
	assert.Equal(t, 90, explore(t, strategies.DBThenDelete(), Scenario{Writers: 3}).Schedules)
	// A reader's three steps and a writer's two in 5!/(3!2!), and only miss, load, commit, delete, set is stuck.
	result := explore(t, strategies.DBThenDelete(), scenarioNamed("slow-reader"))
	assert.Equal(t, []int{10, 1}, []int{result.Schedules, result.StuckSchedules})
	assert.Equal(t, []string{"reader", "reader", "writer", "writer", "reader"}, result.Example.Schedule)
}

func TestTheLeaseIsShownHonestly(t *testing.T) {
	window := explore(t, strategies.Lease(), scenarioNamed("warm-reader"))
	assert.Equal(t, Heals, window.Verdict)
	assert.True(t, window.Example.HasStaleRead(), "a read between the commit and the delete is stale")
	assert.True(t, explore(t, strategies.Lease(), scenarioNamed("slow-reader")).Example.RefusesStaleFill())
	bounded := explore(t, strategies.Lease(), scenarioNamed("daemon-down-bounded"))
	assert.True(t, bounded.Example.BypassesOldValue())
	assert.Positive(t, bounded.StaleReadSchedules, "reads within the bound can be stale")
}

// withStore returns the strategy with its reads going through a faulty store.
func withStore(strategy strategies.Strategy, wrap func(strategies.Store) strategies.Store) strategies.Strategy {
	fill := strategy.Fill
	strategy.Fill = func(ctx context.Context, miss *strategies.Miss) error {
		miss.Store = wrap(miss.Store)
		return fill(ctx, miss)
	}
	return strategy
}

// noTokenCheck fills whatever the key holds.
type noTokenCheck struct{ strategies.Store }

func (s noTokenCheck) Swap(ctx context.Context, swaps []strategies.Swap) ([]bool, error) {
	if len(swaps) == 0 {
		return nil, nil
	}
	return []bool{true}, s.Set(ctx, []strategies.Entry{swaps[0].Entry})
}

// noSecondCheck finds nothing when a miss is rechecked.
type noSecondCheck struct{ strategies.Store }

func (noSecondCheck) GetMany(_ context.Context, keys []string) ([][]byte, error) {
	return make([][]byte, len(keys)), nil
}

// oneToken gives every load the same token.
type oneToken struct{ strategies.Runtime }

func (oneToken) Uint64() uint64 { return 0 }

func TestBrokenStrategiesAreCaught(t *testing.T) {
	t.Parallel()
	lease := withStore(strategies.Lease(), func(s strategies.Store) strategies.Store { return noTokenCheck{s} })
	assert.Equal(t, Stuck, explore(t, lease, scenarioNamed("slow-reader")).Verdict)

	lock := withStore(strategies.DoubleCheckedLock(nil), func(s strategies.Store) strategies.Store {
		return noSecondCheck{s}
	})
	assert.Equal(t, 3, explore(t, lock, scenarioNamed("stampede")).MaxLoads)

	// It takes a second reader to show that the token matters, and not just the placeholder.
	twoReaders, alone := Scenario{Writers: 1, Readers: 2}, strategies.Lease()
	alone.Daemon = false
	assert.Equal(t, Heals, explore(t, alone, twoReaders).Verdict)
	alone.Fill = func(ctx context.Context, miss *strategies.Miss) error {
		miss.Runtime = oneToken{miss.Runtime}
		return strategies.Lease().Fill(ctx, miss)
	}
	assert.Equal(t, Stuck, explore(t, alone, twoReaders).Verdict)
}

func TestACrashRunsNoDeferredCall(t *testing.T) {
	strategy := strategies.DBThenDelete()
	strategy.Write = func(ctx context.Context, u *strategies.Update) {
		defer func() { _ = u.Store.Delete(ctx, u.Keys()) }()
		u.Run(ctx)
		_, _ = u.Store.Get(ctx, "other")
	}
	history, err := Replay(t.Context(), strategy, scenarioNamed("writer-crash"), []string{"writer", "writer:crash"}, nil)
	require.NoError(t, err)
	assert.True(t, history.Stuck)
}

func TestBackgroundWorkIsScheduledAndDiesWithItsProcess(t *testing.T) {
	timer := strategies.DeleteThenDB()
	timer.Write = func(ctx context.Context, u *strategies.Update) {
		strategies.DeleteThenDB().Write(ctx, u)
		u.Runtime.AfterFunc(time.Second, func() { _ = u.Store.Delete(ctx, u.Keys()) })
	}
	background := strategies.DoubleDelete(strategies.DoubleDeleteOptions{Background: true, Watchdog: true})
	for _, strategy := range []strategies.Strategy{timer, background} {
		assert.Equal(t, Heals, explore(t, strategy, scenarioNamed("reader-during-write")).Verdict)
		assert.Equal(t, Stuck, explore(t, strategy, scenarioNamed("slow-reader")).Verdict)
		assert.Equal(t, Stuck, explore(t, strategy, scenarioNamed("crash-with-reader")).Verdict)
	}
}

func TestAnUnfinishedSearchNeverSaysNo(t *testing.T) {
	result, err := Explore(t.Context(), strategies.Lease(), scenarioNamed("two-writers"), 50)
	require.NoError(t, err)
	assert.Equal(t, []any{Unknown, 50, false}, []any{result.Verdict, result.Schedules, result.Complete})
	assert.Nil(t, result.Stuck)

	endless := strategies.Binlog()
	endless.Daemon = false
	endless.Write = func(ctx context.Context, u *strategies.Update) {
		for u.Run(ctx) {
			_ = u.Runtime.Sleep(ctx, time.Second)
		}
	}
	result, err = Explore(t.Context(), endless, Scenario{Writers: 1, Warm: true}, DefaultLimit)
	require.NoError(t, err)
	assert.Equal(t, Unknown, result.Verdict)
}

func TestAStrategyThatDoesNotRepeatItselfIsRefused(t *testing.T) {
	strategy, runs := strategies.DBThenDelete(), 0
	strategy.Write = func(ctx context.Context, u *strategies.Update) {
		runs++
		if runs%2 == 1 {
			u.Run(ctx)
		}
	}
	_, err := Explore(t.Context(), strategy, scenarioNamed("slow-reader"), DefaultLimit)
	assert.ErrorIs(t, err, errNondeterministic)
}

func TestImpossibleSchedulesAndScenarios(t *testing.T) {
	for schedule, want := range map[string]string{
		"writer":               "ends early: continue it with one of [writer writer:crash]",
		"reader":               `move 1 of the schedule is "reader", but only [writer] can`,
		"writer writer writer": "done after move 2",
	} {
		_, err := Replay(t.Context(), strategies.DBThenDelete(), scenarioNamed("writer-crash"), strings.Fields(schedule), nil)
		assert.ErrorContains(t, err, want)
	}
	for _, scenario := range []Scenario{
		{}, {Writers: 10}, {Writers: 1, Fault: "flood"}, {Writers: 2, EarlyEvent: true}, {Readers: 2, ReadFrom: Snapshot},
	} {
		_, err := Explore(t.Context(), strategies.Lease(), scenario, 1)
		assert.Error(t, err, "%+v", scenario)
	}
}

func TestJudge(t *testing.T) {
	h := History{Steps: []Step{
		{Cache: "100", Database: 100},
		{Lane: "early", Cache: "100", Database: 100},
		{Lane: "writer", Cache: "100", Database: 99},
		{Lane: "late", Cache: "100", Database: 99},
		{Lane: "late", Cache: "100", Database: 99, Returned: new(100)},
		{Lane: "early", Cache: "lease", Database: 99, Returned: new(100)},
	}}
	h.judge()
	for i, step := range h.Steps {
		assert.Equal(t, i >= 2 && i <= 4, step.Stale, i)
		assert.Equal(t, i == 4, step.StaleRead, i)
	}
	assert.False(t, h.Stuck)
	h.Steps = h.Steps[:5]
	h.judge()
	assert.True(t, h.Stuck)

	h.Steps[4].PastBound = true
	h.judge()
	assert.False(t, h.Stuck, "the read began within the bound")
	h.Steps[3].PastBound = true
	h.judge()
	assert.True(t, h.Stuck, "the read broke the bound")
}
