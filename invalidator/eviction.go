package invalidator

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/cachecanal/cachecanal/internal/pause"
	"github.com/cachecanal/cachecanal/invalidator/redisstore"
)

// A hit on a key does not touch its tag, so Redis evicts the tag first. Nothing then lists the key, and no delete or
// sweep can find it. Only a reader that checks the tag at each hit is safe from that.

// UncheckedTag returns a tag template whose readers do not check it, or nil.
func (r *Rules) UncheckedTag() *Template {
	if i := slices.IndexFunc(r.Templates, func(t *Template) bool { return t.Target == TagSet && !t.Rule.ReadersCheckTags }); i >= 0 {
		return r.Templates[i]
	}
	return nil
}

// CheckEviction returns a problem if the cache can evict a tag that readers do not check, and an error if that
// cannot be told.
func (r *Rules) CheckEviction(ctx context.Context, cache *redisstore.Store) (problem, err error) {
	tag := r.UncheckedTag()
	if tag == nil {
		return nil, nil
	}
	evicts, err := cache.EvictsAnyKey(ctx)
	if evicts == "" {
		return nil, err
	}
	return fmt.Errorf("%s, so it can evict the tag %s and leave the keys that it listed stale; fix: if every reader takes a key "+
		"for a miss unless SISMEMBER finds it in its tags, as the library's GetTagged does, give the rule readers_check_tags: true; "+
		"otherwise delete the keys that are cached under tags now, keep TTLs on those keys and none on the tags, and run "+
		"CONFIG SET maxmemory-policy volatile-lru", evicts, tag.Text), nil
}

// watchEviction notices a policy that changes after the start.
func (inv *Invalidator) watchEviction(ctx context.Context) {
	for period := time.Duration(0); inv.Rules.UncheckedTag() != nil && pause.For(ctx, period) == nil; period = time.Second {
		if problem, err := inv.Rules.CheckEviction(ctx, inv.Cache); err == nil {
			inv.evictionTrouble.Set(problem)
		}
	}
}
