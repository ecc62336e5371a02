package bloomfeed

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/invalidator"
)

// Feed keeps some filters.
type Feed struct{ keepers []*keeper }

// New returns a feed for filters of that invalidator's rules.
func New(filters []*Compiled, of invalidator.Config) *Feed {
	f := &Feed{}
	for _, filter := range filters {
		for _, place := range of.Cache.Places() {
			f.keepers = append(f.keepers, &keeper{
				Compiled: filter, pipeline: of.Name, watch: slices.Index(of.Rules.List, filter.Template.Rule), source: of.Source,
				place: place, log: cmp.Or(of.Logger, slog.Default()).With("filter", filter.Name),
			})
		}
	}
	return f
}

// place gives the client for one copy of a filter, unless its Redis is known to be down.
type place = func(context.Context) (redis.Cmdable, error)

// Handle is for [invalidator.Config.BeforeDelete]: a new key must be in the filter before its cached miss goes.
func (f *Feed) Handle(ctx context.Context, batch *canal.Batch) {
	for _, k := range f.keepers {
		k.handle(ctx, batch)
	}
}

// Run builds the filters and vouches for them until ctx ends.
func (f *Feed) Run(ctx context.Context) {
	var group sync.WaitGroup
	// Each build reads a whole table, so they take turns.
	turn := make(chan struct{}, 1)
	for _, k := range f.keepers {
		group.Go(func() { k.keepBuilt(ctx, turn) })
		group.Go(func() { k.keepVouching(ctx) })
	}
	group.Wait()
}
