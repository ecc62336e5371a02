package simulator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/cachecanal/cachecanal/strategies"
)

// DefaultLimit is how many schedules a search tries before it gives up.
const DefaultLimit = 100_000

// Verdict is a search's answer.
type Verdict string

// The verdicts.
const (
	// Stuck: some schedule leaves a stale value until its TTL.
	Stuck Verdict = "stuck"
	// Heals: some schedules have a stale window, and in every one it closes.
	Heals Verdict = "heals"
	// Fresh: no schedule has a stale window.
	Fresh Verdict = "fresh"
	// Unknown: the search found nothing stuck, and did not finish.
	Unknown Verdict = "unknown"
)

// Result is what the schedules of one strategy in one scenario came to.
type Result struct {
	Strategy string  `json:"strategy"`
	Scenario string  `json:"scenario"`
	Verdict  Verdict `json:"verdict"`
	// Stuck is nil when the verdict is Unknown.
	Stuck *bool `json:"stuck"`
	// Complete says that every schedule was run to its end.
	Complete           bool `json:"complete"`
	Schedules          int  `json:"schedules"`
	StuckSchedules     int  `json:"stuck_schedules"`
	StaleSchedules     int  `json:"stale_schedules"`
	StaleReadSchedules int  `json:"stale_read_schedules"`
	MaxLoads           int  `json:"max_loads"`
	// Example is the shortest of the worst schedules. Stuck is worse than a stale read, and that than a window that
	// nobody saw. Without a writer, more loads are worse, and then more misses. A slow reader that never gets stuck is
	// shown being refused.
	Example History `json:"example"`
}

var errNondeterministic = errors.New("it did not repeat itself: " +
	"take time, chance and concurrency from the Runtime only, and keep no state between runs")

// Explore runs every schedule of the scenario, or the first limit of them.
func Explore(ctx context.Context, strategy strategies.Strategy, scenario Scenario, limit int) (Result, error) {
	if err := scenario.validate(); err != nil {
		return Result{}, fmt.Errorf("scenario %q: %w", scenario.Name, err)
	}
	var r runner
	defer r.close()
	result := Result{Strategy: strategy.Name, Scenario: scenario.Name, Complete: true}
	var search search
	for {
		history, err := r.run(ctx, strategy, scenario, nil, search.choose)
		if err == nil && search.depth < len(search.path) {
			err = errNondeterministic
		}
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return Result{}, fmt.Errorf("%s in %s: %w", strategy.Name, scenario.Name, err)
		}
		result.add(history, scenario)
		if !search.advance() {
			break
		}
		if result.Schedules >= limit {
			result.Complete = false
			break
		}
	}
	result.conclude()
	return result, nil
}

// ResultOf returns the result of one schedule alone, which says nothing about the others.
func ResultOf(strategy strategies.Strategy, scenario Scenario, history History) Result {
	result := Result{Strategy: strategy.Name, Scenario: scenario.Name}
	result.add(history, scenario)
	result.conclude()
	return result
}

// Matrix explores each strategy in each scenario. The results are by strategy, then by scenario.
func Matrix(ctx context.Context, all []strategies.Strategy, scenarios []Scenario, limit int) ([]Result, error) {
	return inParallel(ctx, len(all)*len(scenarios), func(ctx context.Context, i int) (Result, error) {
		return Explore(ctx, all[i/len(scenarios)], scenarios[i%len(scenarios)], limit)
	})
}

// inParallel runs independent simulations on every core.
func inParallel[T any](ctx context.Context, count int, run func(context.Context, int) (T, error)) ([]T, error) {
	results := make([]T, count)
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i := range count {
		group.Go(func() (err error) {
			results[i], err = run(ctx, i)
			return err
		})
	}
	return results, group.Wait()
}

func (r *Result) add(h History, scenario Scenario) {
	worse := cmp.Compare(h.severity(scenario), r.Example.severity(scenario))
	if scenario.CountsLoads() {
		worse = cmp.Or(worse, cmp.Compare(h.Loads, r.Example.Loads), cmp.Compare(h.Misses(), r.Example.Misses()))
	}
	if r.Schedules == 0 || cmp.Or(worse, cmp.Compare(len(r.Example.Steps), len(h.Steps))) > 0 {
		r.Example = h
		r.Example.Schedule, r.Example.Steps = slices.Clone(h.Schedule), slices.Clone(h.Steps)
	}
	r.Schedules++
	r.Complete = r.Complete && !h.CutShort
	r.MaxLoads = max(r.MaxLoads, h.Loads)
	if h.Stuck {
		r.StuckSchedules++
	}
	if h.EverStale() {
		r.StaleSchedules++
	}
	if h.HasStaleRead() {
		r.StaleReadSchedules++
	}
}

func (r *Result) conclude() {
	r.Example.caption()
	switch {
	case r.StuckSchedules > 0:
		r.Verdict = Stuck
	case !r.Complete:
		r.Verdict = Unknown
		return
	case r.StaleSchedules > 0:
		r.Verdict = Heals
	default:
		r.Verdict = Fresh
	}
	r.Stuck = new(r.Verdict == Stuck)
}

// search walks the tree of schedules depth first. A coroutine cannot be copied, so each schedule is run from the start.
type search struct {
	path  []branch
	depth int
}

type branch struct {
	taken int
	moves []string
}

func (s *search) choose(moves []move) (move, error) {
	if s.depth == len(s.path) {
		names := make([]string, len(moves))
		for i, m := range moves {
			names[i] = m.String()
		}
		s.path = append(s.path, branch{moves: names})
	}
	b := s.path[s.depth]
	if !slices.EqualFunc(moves, b.moves, func(m move, name string) bool { return m.String() == name }) {
		return move{}, errNondeterministic
	}
	s.depth++
	return moves[b.taken], nil
}

// advance moves on to the next schedule, and reports whether there is one.
func (s *search) advance() bool {
	s.depth = 0
	for ; len(s.path) > 0; s.path = s.path[:len(s.path)-1] {
		if last := &s.path[len(s.path)-1]; last.taken+1 < len(last.moves) {
			last.taken++
			return true
		}
	}
	return false
}
