package core

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/internal/times"
	"github.com/cachecanal/cachecanal/invalidator/rules"
)

const routesPerRule = 3

// newLookUpDriver gives each batch a look-up along each route of so many rules.
func newLookUpDriver(t testing.TB, config Config, ruleCount int) *driver {
	var list []*rules.CompiledRule
	var lookUps []rules.LookUp
	for i := range ruleCount {
		rule, err := rules.Rule{Table: fmt.Sprint("shop.t", i), Keys: []string{fmt.Sprintf("t%d:{id}", i)}}.Compile()
		require.NoError(t, err)
		list = append(list, rule)
		for hops := range routesPerRule {
			lookUps = append(lookUps, rules.LookUp{Route: &rules.Route{Rule: rule, Hops: hops + 1}, Starts: []string{fmt.Sprintf("t%d:1", i)}})
		}
	}
	config.Rules = rules.NewSet(list...)
	d := newDriver(t, config)
	d.lookUps = lookUps
	return d
}

// finish stops the changes, and demands that all is done after the wait.
func (d *driver) finish(t *testing.T, wait time.Duration) {
	t.Helper()
	d.lookUps, d.lag = nil, 0
	d.run(100, wait/100, noKeys)
	d.requireDone(t)
}

// markLag returns how far behind the latest rule is in a new mark.
func (d *driver) markLag() time.Duration {
	d.settle()
	mark := d.nextMark(d.cache.masters[0])
	fresh := mark.FreshAsOf
	for _, behind := range mark.Behind {
		fresh = times.Earlier(fresh, behind)
	}
	return d.clock.Sub(fresh)
}

func TestALongCatchUpWithManyQueryRulesTakesFewEntries(t *testing.T) {
	const ruleCount = 20
	d := newLookUpDriver(t, Config{}, ruleCount)
	d.lag = time.Hour
	d.run(600, time.Second, noKeys)
	require.LessOrEqual(t, d.mostEntries, 2*routesPerRule*ruleCount)
	d.finish(t, 2*time.Second)
}

func TestLookUpsThatWaitForSecondDeletesTakeFewEntriesAndKeepTheMarksMoving(t *testing.T) {
	for _, wait := range []time.Duration{time.Second, time.Minute} {
		d := newLookUpDriver(t, Config{SecondDelete: wait}, 1)
		var longest time.Duration
		for range 1000 {
			d.run(1, wait/100, noKeys)
			longest = max(longest, d.markLag())
		}
		t.Logf("with a second delete after %s, the marks are at most %s behind", wait, longest)
		require.Less(t, longest, 5*wait/2)
		require.LessOrEqual(t, len(slices.DeleteFunc(slices.Clone(d.unfinished), func(w *work) bool { return w.stage != unsettled })), routesPerRule*maxUnsettled)
		d.finish(t, 2*wait)
	}
}

func TestLookUpsThatKeepFailingTakeFewEntries(t *testing.T) {
	d := newLookUpDriver(t, Config{}, 1)
	var underWay []ID
	d.answer = func(action Action) (Event, bool) {
		a, ok := action.(LookUp)
		if ok {
			underWay = append(underWay, a.ID)
		}
		return nil, ok
	}
	for range 1000 {
		d.run(2, 10*time.Millisecond, noKeys)
		failing := underWay
		underWay = nil
		for _, id := range failing {
			d.step(LookedUp{ID: id, Err: errFailed})
		}
	}
	require.LessOrEqual(t, d.mostEntries, routesPerRule*(maxRuleLookUps+1))
}

func TestTheSecondDeletesOfManyQueryRulesTakeFewEntries(t *testing.T) {
	const ruleCount = 20
	for _, replicas := range [][]string{nil, {"replica"}} {
		d := newLookUpDriver(t, Config{SecondDelete: time.Second, Settings: Settings{Replicas: replicas}}, ruleCount)
		d.run(100, 25*time.Millisecond, noKeys)
		require.LessOrEqual(t, d.mostEntries, ruleCount*(routesPerRule*maxUnsettled+2*lookUpGrainsPerWait))
		d.finish(t, 3*time.Second)
	}
}

func TestLookUpsThatAreRunAgainTakeFewEntries(t *testing.T) {
	d := newLookUpDriver(t, Config{SecondDelete: time.Minute}, 1)
	d.answer = func(action Action) (Event, bool) {
		a, ok := action.(LookUp)
		return LookedUp{ID: a.ID, Targets: oneKey(1), More: true}, ok
	}
	d.run(1000, 100*time.Millisecond, noKeys)
	require.LessOrEqual(t, d.mostEntries, routesPerRule*(maxUnsettled+2*lookUpGrainsPerWait))
	d.finish(t, 2*time.Minute)
	require.Positive(t, d.deleted[Again])
}
