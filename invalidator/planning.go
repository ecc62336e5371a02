package invalidator

import (
	"context"
	"errors"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/internal/pause"
	"github.com/cachecanal/cachecanal/invalidator/rules"
)

// PlannedBatch is a batch with the plans to expand it by.
type PlannedBatch struct {
	*canal.Batch
	Plans *rules.Plans
	// Sweeps are owed because a migration has changed what a query means.
	Sweeps rules.Sweeps
}

// errReplanned ends a reading of the log whose watches are out of date.
var errReplanned = errors.New("the plans have changed")

// maxRereads bounds how often a first batch is read again to find its watches, which takes once for each level of
// views. With DDL in it that may never end, since other watches end the batch at another place.
const maxRereads = 8

// FollowRules is [canal.Source.Follow] with the watches that the rules' plans need, and with handle in place of
// options.Handle. Plans depend on the tables, so it plans again after DDL, and then reads on with the new watches.
func FollowRules(
	ctx context.Context, source *canal.Source, set *rules.Set, options canal.Options, handle func(context.Context, PlannedBatch) error,
) error {
	p := planner{source: source, set: set, plans: set.Unplanned(options.From.Catalog)}
	started, rereads, meant := false, 0, p.plans
	if options.From.Catalog != nil {
		meant = set.Plan(options.From.Catalog, nil)
	}
	options.Handle = func(ctx context.Context, batch *canal.Batch) error {
		readBy := p.plans
		if err := p.update(ctx, batch, options.OnConnection); err != nil {
			return err
		}
		planned, fits := PlannedBatch{Batch: batch, Plans: p.plans}, p.plans.SameWatches(readBy)
		if !started && !fits && rereads < maxRereads {
			rereads++
			return errReplanned // The batch is read again.
		}
		if p.plans != meant {
			planned.Sweeps, meant = p.plans.Reinterpreted(meant, started), p.plans
		}
		if !fits {
			planned.Plans = readBy
		}
		started = true
		if err := handle(ctx, planned); err != nil || fits {
			return err
		}
		options.From = batch.State
		return errReplanned
	}
	for {
		options.Watches = p.plans.Watches
		if err := source.Follow(ctx, options); !errors.Is(err, errReplanned) {
			return err
		}
	}
}

// planner keeps the plans in step with the stream's tables and the server's indexes.
type planner struct {
	source rules.Indexer
	set    *rules.Set
	plans  *rules.Plans
	// catalog is the latest that the plans are known to fit.
	catalog *canal.Catalog
	// checked is when the indexes were last read.
	checked time.Time
}

// indexesDiffer notices an index that came or went with no trace in the log, as in a rolling migration or with a grant.
func (p *planner) indexesDiffer(ctx context.Context) bool {
	if time.Since(p.checked) < time.Minute {
		return false
	}
	p.checked = time.Now()
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	return p.plans.IndexesDiffer(ctx, p.source)
}

func (p *planner) update(ctx context.Context, batch *canal.Batch, report func(error)) error {
	catalog := batch.State.Catalog
	if !batch.Altered && p.catalog != nil && (catalog == p.catalog || sameTables(catalog, p.catalog)) && !p.indexesDiffer(ctx) {
		p.catalog = catalog
		return nil
	}
	for failed := false; ; failed = true {
		plans, err := p.set.PlanWith(ctx, p.source, catalog)
		if err != nil || failed {
			report(err)
		}
		if err == nil {
			p.plans, p.catalog, p.checked = plans, catalog, time.Now()
			return nil
		}
		if err := pause.For(ctx, time.Second); err != nil {
			return err
		}
	}
}

// sameTables is true across most changes to a catalog, which only note what has been seen of a table.
func sameTables(a, b *canal.Catalog) bool {
	return maps.Equal(a.Views, b.Views) && maps.EqualFunc(a.Tables, b.Tables, func(a, b *canal.Table) bool {
		return a == b || reflect.DeepEqual(a.Columns, b.Columns) && slices.EqualFunc(a.UniqueKeys, b.UniqueKeys, slices.Equal)
	})
}
