package redisstore

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/cachecanal/cachecanal/internal/mark"
	"github.com/cachecanal/cachecanal/invalidator/target"
)

// One page of a round reads about tagsPerRound*membersPerPage members at most.
const (
	tagsPerRound   = 100
	membersPerPage = 500
)

// emptyTags deletes the keys that each set lists. It fails the tags that it could not finish, and the keys that it
// took off a set and could not delete again.
func (s *Store) emptyTags(ctx context.Context, tags []target.Target, options DeleteOptions) (_ target.Failures, large []target.Target) {
	var mu sync.Mutex
	options.Shard = "" // A tag on one shard lists keys on all.
	failures := s.onMasters(ctx, tags, options, func(ctx context.Context, part *share) {
		for start := 0; start < len(part.targets); start += tagsPerRound {
			round := tagRound{share: part, options: options, cursors: map[string]uint64{}, failed: map[string]bool{}}
			for _, tag := range part.targets[start:min(start+tagsPerRound, len(part.targets))] {
				round.cursors[tag.Text] = 0
			}
			if err := round.run(ctx); err != nil {
				part.fail(ctx, part.targets[start:], err)
				return
			}
			mu.Lock()
			for _, tag := range slices.Sorted(maps.Keys(round.cursors)) {
				large = append(large, target.Tag(tag))
			}
			mu.Unlock()
		}
	})
	return failures, large
}

// tagRound empties some of one master's tags, a page of each at a time.
type tagRound struct {
	*share
	options DeleteOptions
	// cursors has the tags with pages left.
	cursors map[string]uint64
	// failed has the tags that are among the share's failures already.
	failed map[string]bool
}

// run returns an error if the master has failed as a whole.
func (r *tagRound) run(ctx context.Context) error {
	for len(r.cursors) > 0 {
		listed, err := r.nextPages(ctx)
		if err == nil {
			err = r.deleteListed(ctx, listed)
		}
		if err != nil || r.options.SkipLargeTags {
			return err
		}
	}
	return nil
}

func (r *tagRound) deleteListed(ctx context.Context, listed map[string][]string) error {
	var members []target.Target
	for _, keys := range listed {
		for _, key := range keys {
			if !strings.HasPrefix(key, mark.Prefix) {
				members = append(members, target.Key(key))
			}
		}
	}
	// A key leaves its set only once it is deleted, so a crash loses nothing.
	failures, kept := r.store.onMasters(ctx, members, r.options, unlink), map[string]*target.Failure{}
	for i := range failures {
		for _, member := range failures[i].Targets {
			kept[member.Text] = &failures[i]
		}
	}
	removal := r.client.Pipeline()
	for tag, keys := range listed {
		var failure *target.Failure
		keys = slices.DeleteFunc(keys, func(key string) bool {
			failure = cmp.Or(failure, kept[key])
			return kept[key] != nil
		})
		if failure != nil && !r.failed[tag] {
			r.failed[tag] = true
			r.failures = append(r.failures, target.Failure{
				Targets: []target.Target{target.Tag(tag)}, Master: failure.Master, Refused: failure.Refused, Err: failure.Err,
			})
		}
		if len(keys) > 0 {
			removal.SRem(ctx, tag, keys)
		}
	}
	_, err := removal.Exec(ctx)
	// One that was filled between those two steps would be cached and in no set.
	members = slices.DeleteFunc(slices.Clone(members), func(member target.Target) bool { return kept[member.Text] != nil })
	r.failures = append(r.failures, r.store.onMasters(ctx, members, r.options, unlink)...)
	return err
}

// nextPages moves each cursor on, drops those that have ended, and returns the members that it saw by set.
func (r *tagRound) nextPages(ctx context.Context) (map[string][]string, error) {
	pipeline, scans := r.client.Pipeline(), map[string]*redis.ScanCmd{}
	for tag, cursor := range r.cursors {
		scans[tag] = pipeline.SScan(ctx, tag, cursor, "", membersPerPage)
	}
	if _, err := pipeline.Exec(ctx); err != nil && !isWrongType(err) && !refusesTarget(err) {
		return nil, err
	}
	listed := map[string][]string{}
	for tag, scan := range scans {
		members, cursor, err := scan.Result()
		switch {
		case isWrongType(err):
			r.store.wrongTypes.Do(func() {
				r.store.config.Logger.Error("a rule's tag is not a set, so it lists no keys; fix: correct the rule's tags", "key", target.Key(tag))
			})
		case refusesTarget(err):
			r.fail(ctx, []target.Target{target.Tag(tag)}, err)
		case err != nil:
			return nil, err
		case len(members) > 0:
			listed[tag] = members
		}
		r.cursors[tag] = cursor
		if cursor == 0 {
			delete(r.cursors, tag)
		}
	}
	return listed, nil
}

func isWrongType(err error) bool { return err != nil && redis.HasErrorPrefix(err, "WRONGTYPE") }
