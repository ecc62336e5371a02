package bloomfeed

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/internal/pause"
	"github.com/cachecanal/cachecanal/internal/trouble"
	"github.com/cachecanal/cachecanal/invalidator/rules"
	"github.com/cachecanal/cachecanal/strategies/bloom"
)

const (
	// A filter is built with room for its table to double, and for a small one to grow more.
	growth      = 2
	minCapacity = 10_000
	// contested is the reason to replace a filter that a daemon on another database keeps.
	contested = "contested"
	// reloadGrace is how long another daemon can stop vouching, as it does to reload, before its filter is replaced.
	reloadGrace = 3 * time.Second
)

func (f *feeder) keepBuilt(ctx context.Context, turn chan struct{}) {
	failing := trouble.New(f.log, "cannot build the Bloom filter; it answers maybe", "the Bloom filter is built again")
	backoff := pause.NewBackoff(vouchPeriod, time.Minute)
	for pause.For(ctx, vouchPeriod) == nil {
		if f.reasonToBuild(ctx) == "" {
			continue
		}
		select {
		case turn <- struct{}{}:
		case <-ctx.Done():
			return
		}
		began := time.Now()
		var err error
		if reason := f.reasonToBuild(ctx); reason != "" { // The turn may have been long in coming.
			err = f.build(ctx, reason)
		}
		<-turn
		if ctx.Err() == nil && !errors.Is(err, bloom.ErrBusy) {
			failing.Set(err)
		}
		if err != nil {
			_ = backoff.Wait(ctx)
		} else {
			backoff.Reset()
		}
		// Doubts that never stop keep the database busy for half of the time at most.
		_ = pause.For(ctx, time.Since(began))
	}
}

// reasonToBuild returns nothing if the filter is in order, or if a build would be in vain.
func (f *feeder) reasonToBuild(ctx context.Context) string {
	f.mu.Lock()
	own, rebuild, behind := f.own, f.rebuild, time.Since(f.completeAsOf) > f.MaxLag
	f.mu.Unlock()
	filter, err := f.open(ctx)
	switch {
	case behind || err != nil:
		return ""
	case own != nil:
		return rebuild
	}
	// Another daemon may be keeping it.
	status, err := filter.Status(ctx)
	switch {
	case err != nil:
		return "unreadable"
	case status.Building:
		return ""
	case status.Problem == "" && status.Owner != "" && status.Owner != f.pipeline:
		return contested
	case status.Problem == "":
		f.lastSeenInOrder = time.Now()
	case status.Problem == bloom.Behind && time.Since(f.lastSeenInOrder) < reloadGrace:
		return ""
	}
	return string(status.Problem)
}

func (f *feeder) build(ctx context.Context, reason string) error {
	filter, err := f.open(ctx)
	if err != nil {
		return err
	}
	// A doubt from here on may concern rows that the walk has passed. An earlier one's rows are visible to it.
	plain, doubts, err := f.plainKeys(ctx)
	if err != nil {
		return err
	}
	f.mu.Lock()
	catalog := f.catalog
	f.mu.Unlock()
	began, rows, others := time.Now(), 0, 0
	options, fill := bloom.Options{Capacity: 1, Pattern: `$.`, Expiring: true}, func(func([]string) error) error { return nil }
	if reason == contested {
		f.log.Error("another pipeline feeds a Bloom filter of this name, so each would deny the other's rows; it answers maybe " +
			"while this daemon runs; fix: give each database's filter its own name")
	} else {
		if err := cmp.Or(f.Problem(catalog), plain.Problem); err != nil {
			return err
		}
		// The server's own row count can be days old.
		if err := f.walk(ctx, nil, func(found []canal.Row) error { rows += len(found); return nil }); err != nil {
			return err
		}
		options.Capacity, options.ErrorRate = max(int(growth*float64(rows)*(1+f.othersPerRow)), minCapacity), f.ErrorRate
		options.Pattern, options.Exclude, options.Owner = plain.Pattern, f.Template.Rule.Exclude, f.pipeline
		fill = func(add func([]string) error) error {
			return f.walk(ctx, f.Template.Rule.KeyColumns, func(found []canal.Row) error {
				added, err := f.addRows(ctx, plain, found, add)
				others += added
				return err
			})
		}
	}
	generation, err := filter.Build(ctx, options, fill)
	if err != nil {
		return err
	}
	f.othersPerRow = float64(others) / float64(max(rows, minCapacity/growth))
	f.mu.Lock()
	f.own, f.rebuild = nil, ""
	if f.doubts == doubts {
		f.own = generation
		f.log.Info("built the Bloom filter", "reason", reason, "rows", rows, "capacity", options.Capacity, "took", time.Since(began).Round(time.Millisecond))
	}
	f.mu.Unlock()
	f.vouch(ctx)
	return nil
}

// walk reads the tables that the stream knows of by now.
func (f *feeder) walk(ctx context.Context, columns []string, visit func([]canal.Row) error) error {
	f.mu.Lock()
	tables := f.catalog.Matching(f.Template.Rule.Tables)
	f.mu.Unlock()
	if len(tables) == 0 {
		return fmt.Errorf("no table matches %s", f.Template.Rule.Table)
	}
	// A row that changes one of these comes through the log.
	var steady []string
	for _, p := range f.Template.Placeholders {
		steady = append(steady, p.Column)
	}
	for _, table := range tables {
		if err := f.source.Walk(ctx, table, columns, steady, visit); err != nil {
			return err
		}
	}
	return nil
}

// addRows returns how many keys it added besides each row's own.
func (f *feeder) addRows(ctx context.Context, plain *rules.PlainKeys, rows []canal.Row, add func([]string) error) (int, error) {
	var keys []string
	for _, row := range rows {
		switch key, state := f.Template.Render(nil, row); state {
		case canal.Known:
			keys = append(keys, string(key))
		case canal.Unknown:
			return 0, errUnknownKey
		case canal.Null:
		}
	}
	others, err := plain.Others(ctx, rows)
	if err != nil {
		return 0, err
	}
	return len(others), add(append(keys, others...))
}
