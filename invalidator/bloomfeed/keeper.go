package bloomfeed

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/internal/pause"
	"github.com/cachecanal/cachecanal/internal/trouble"
	"github.com/cachecanal/cachecanal/invalidator/rules"
	"github.com/cachecanal/cachecanal/strategies/bloom"
)

const (
	vouchPeriod = 200 * time.Millisecond
	// A filter is built with room for its table to double, and for a small one to grow more.
	growth      = 2
	minCapacity = 10_000
	// contested is the reason to replace a filter that a daemon on another database keeps.
	contested = "contested"
)

// keeper keeps one copy of one filter.
type keeper struct {
	*Compiled
	// pipeline is the name of the daemon's.
	pipeline string
	watch    int
	source   *canal.Source
	place    place
	log      *slog.Logger

	mu      sync.Mutex
	filter  *bloom.Filter
	catalog *canal.Catalog
	// completeAsOf is a time such that every row that was visible then has been added, or has raised a doubt.
	completeAsOf time.Time
	// doubts counts the times that keys may have been missed.
	doubts int
	// own is the generation that this process built and has no doubt about, or nil.
	own *bloom.Generation
	// rebuild, if set, is why own is to be replaced.
	rebuild string
	// plain is nil until it is first needed. It is known to fit plainFor.
	plain    *rules.PlainKeys
	plainFor *canal.Catalog
	// othersPerRow is how many further keys a row had in the last build. Only keepBuilt's goroutine uses it.
	othersPerRow float64
}

func (k *keeper) open(ctx context.Context) (*bloom.Filter, error) {
	client, err := k.place(ctx)
	if err != nil {
		return nil, err
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.filter == nil {
		k.filter, err = bloom.Open(client, k.Name)
	}
	return k.filter, err
}

// handle adds keys whoever built the filter, since this daemon may be the first to delete their cached misses.
func (k *keeper) handle(ctx context.Context, batch *canal.Batch) {
	// First, so that a build either finds a new table here or gets its rows from Add.
	k.mu.Lock()
	k.catalog = batch.State.Catalog
	k.mu.Unlock()
	keys, rows, doubt := k.newKeys(batch, k.watch)
	if len(keys) > 0 {
		others, othersErr := k.otherKeys(ctx, rows)
		filter, err := k.open(ctx)
		if err == nil {
			err = filter.Add(ctx, append(keys, others...))
		}
		doubt = cmp.Or(doubt, othersErr, err)
	}
	k.mu.Lock()
	own := k.own
	if k.completeAsOf = batch.CompleteAsOf; doubt != nil {
		k.doubts, k.own = k.doubts+1, nil
	}
	k.mu.Unlock()
	if doubt != nil && own != nil {
		k.log.Warn("the Bloom filter may lack keys; it answers maybe until it is rebuilt", "reason", doubt)
		k.withdraw(ctx, own)
	}
}

// otherKeys may ask the database, which must not hold the batch's deletes up for long.
func (k *keeper) otherKeys(ctx context.Context, rows []canal.Row) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, DefaultMaxLag)
	defer cancel()
	plain, _, err := k.plainKeys(ctx)
	if err != nil {
		return nil, err
	}
	return plain.Others(ctx, rows)
}

// plainKeys returns those of the latest catalog, and the doubts so far. A change in their pattern is one, since the
// filter then speaks for the wrong keys.
func (k *keeper) plainKeys(ctx context.Context) (plain *rules.PlainKeys, doubts int, err error) {
	var outdated *bloom.Generation
	defer func() { k.withdraw(ctx, outdated) }()
	k.mu.Lock()
	defer k.mu.Unlock()
	for k.plain == nil || k.plainFor != k.catalog && !k.plain.Fits(k.catalog) {
		catalog := k.catalog
		k.mu.Unlock()
		plain, err = k.Template.PlainKeys(ctx, k.source, catalog)
		k.mu.Lock()
		if err != nil {
			return nil, 0, err
		}
		if k.plain != nil && k.plain.Pattern != plain.Pattern {
			outdated, k.doubts, k.own = cmp.Or(k.own, outdated), k.doubts+1, nil
		}
		k.plain, k.plainFor = plain, catalog
	}
	k.plainFor = k.catalog
	return k.plain, k.doubts, nil
}

// withdraw only hastens what silence does within MaxLag. generation may be nil.
func (k *keeper) withdraw(ctx context.Context, generation *bloom.Generation) {
	if generation == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), vouchPeriod)
	defer cancel()
	if _, err := k.place(ctx); err == nil {
		_, _ = generation.Vouch(ctx, time.Now().Add(-time.Hour))
	}
}

func (k *keeper) keepVouching(ctx context.Context) {
	for pause.For(ctx, vouchPeriod) == nil {
		k.vouch(ctx)
	}
	k.mu.Lock()
	own := k.own
	k.mu.Unlock()
	k.withdraw(ctx, own)
}

func (k *keeper) vouch(ctx context.Context) {
	k.mu.Lock()
	own, completeAsOf := k.own, k.completeAsOf
	k.mu.Unlock()
	if own == nil || completeAsOf.IsZero() {
		return
	}
	status, err := own.Vouch(ctx, completeAsOf.Add(k.MaxLag))
	k.mu.Lock()
	defer k.mu.Unlock()
	switch {
	case k.own != own:
	case errors.Is(err, bloom.ErrReplaced):
		k.own = nil
	case status.Problem != "" && status.Problem != bloom.Behind:
		k.rebuild = string(status.Problem)
	case status.Items > status.Capacity:
		k.rebuild = "outgrown"
	}
}

func (k *keeper) keepBuilt(ctx context.Context, turn chan struct{}) {
	failing := trouble.New(k.log, "cannot build the Bloom filter; it answers maybe", "the Bloom filter is built again")
	backoff := pause.NewBackoff(vouchPeriod, time.Minute)
	for pause.For(ctx, vouchPeriod) == nil {
		if k.reasonToBuild(ctx) == "" {
			continue
		}
		select {
		case turn <- struct{}{}:
		case <-ctx.Done():
			return
		}
		began := time.Now()
		var err error
		if reason := k.reasonToBuild(ctx); reason != "" { // The turn may have been long in coming.
			err = k.build(ctx, reason)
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
func (k *keeper) reasonToBuild(ctx context.Context) string {
	k.mu.Lock()
	own, rebuild, behind := k.own, k.rebuild, time.Since(k.completeAsOf) > k.MaxLag
	k.mu.Unlock()
	filter, err := k.open(ctx)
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
	case status.Problem == "" && status.Owner != "" && status.Owner != k.pipeline:
		return contested
	}
	return string(status.Problem)
}

func (k *keeper) build(ctx context.Context, reason string) error {
	filter, err := k.open(ctx)
	if err != nil {
		return err
	}
	// A doubt from here on may concern rows that the walk has passed. An earlier one's rows are visible to it.
	plain, doubts, err := k.plainKeys(ctx)
	if err != nil {
		return err
	}
	k.mu.Lock()
	catalog := k.catalog
	k.mu.Unlock()
	began, rows, others := time.Now(), 0, 0
	options, fill := bloom.Options{Capacity: 1, Pattern: `$.`, Expiring: true}, func(func([]string) error) error { return nil }
	if reason == contested {
		k.log.Error("another pipeline feeds a Bloom filter of this name, so each would deny the other's rows; it answers maybe " +
			"while this daemon runs; fix: give each database's filter its own name")
	} else {
		if err := cmp.Or(k.Problem(catalog), plain.Problem); err != nil {
			return err
		}
		// The server's own row count can be days old.
		if err := k.walk(ctx, nil, func(found []canal.Row) error { rows += len(found); return nil }); err != nil {
			return err
		}
		options.Capacity, options.ErrorRate = max(int(growth*float64(rows)*(1+k.othersPerRow)), minCapacity), k.ErrorRate
		options.Pattern, options.Exclude, options.Owner = plain.Pattern, k.Template.Rule.Exclude, k.pipeline
		fill = func(add func([]string) error) error {
			return k.walk(ctx, k.Template.Rule.KeyColumns, func(found []canal.Row) error {
				added, err := k.addRows(ctx, plain, found, add)
				others += added
				return err
			})
		}
	}
	generation, err := filter.Build(ctx, options, fill)
	if err != nil {
		return err
	}
	k.othersPerRow = float64(others) / float64(max(rows, minCapacity/growth))
	k.mu.Lock()
	if k.own, k.rebuild = nil, ""; k.doubts == doubts {
		k.own = generation
		k.log.Info("built the Bloom filter", "reason", reason, "rows", rows, "capacity", options.Capacity, "took", time.Since(began).Round(time.Millisecond))
	}
	k.mu.Unlock()
	k.vouch(ctx)
	return nil
}

// walk reads the tables that the stream knows of by now.
func (k *keeper) walk(ctx context.Context, columns []string, visit func([]canal.Row) error) error {
	k.mu.Lock()
	tables := k.catalog.Matching(k.Template.Rule.Tables)
	k.mu.Unlock()
	if len(tables) == 0 {
		return fmt.Errorf("no table matches %s", k.Template.Rule.Table)
	}
	// A row that changes one of these comes through the log.
	var steady []string
	for _, p := range k.Template.Placeholders {
		steady = append(steady, p.Column)
	}
	for _, table := range tables {
		if err := k.source.Walk(ctx, table, columns, steady, visit); err != nil {
			return err
		}
	}
	return nil
}

// addRows returns how many keys it added besides each row's own.
func (k *keeper) addRows(ctx context.Context, plain *rules.PlainKeys, rows []canal.Row, add func([]string) error) (int, error) {
	var keys []string
	for _, row := range rows {
		switch key, state := k.Template.Render(nil, row); state {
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
