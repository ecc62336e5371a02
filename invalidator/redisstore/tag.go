package redisstore

import (
	"context"
	"errors"
	"slices"

	"github.com/redis/go-redis/v9"
)

// One round reads about tagsPerRound*membersPerScan members at most.
const (
	tagsPerRound   = 100
	membersPerScan = 500
)

// emptyTags deletes the keys that each set lists. It returns the tags that it could not finish, and the keys that
// it took off a set and could not delete.
func (s *Store) emptyTags(ctx context.Context, tags []string, skipDown bool) (failed []string, err error) {
	t, err := s.connect(ctx)
	if err != nil {
		return tags, err
	}
	if t.cluster != nil && skipDown && s.isDown("") {
		return tags, errKnownDown
	}
	shares, err := t.split(ctx, tags)
	if err != nil {
		return tags, s.Explain(s.config.Addrs[0], err)
	}
	for _, part := range shares {
		if skipDown && s.isDown(part.addr) {
			failed, err = append(failed, part.keys...), errors.Join(err, errKnownDown)
			continue
		}
		for start := 0; start < len(part.keys); start += tagsPerRound {
			round := part.keys[start:min(start+tagsPerRound, len(part.keys))]
			left, roundErr := s.emptyRound(ctx, part, round, skipDown)
			if failed, err = append(failed, left...), errors.Join(err, roundErr); roundErr != nil && !refusesKey(roundErr) {
				failed = append(failed, part.keys[start+len(round):]...)
				break
			}
		}
	}
	slices.Sort(failed)
	return slices.Compact(failed), err
}

func (s *Store) emptyRound(ctx context.Context, part *share, tags []string, skipDown bool) (failed []string, err error) {
	cursors := map[string]uint64{}
	for _, tag := range tags {
		cursors[KeyOf(tag)] = 0
	}
	for len(cursors) > 0 {
		listed, err := s.scanTags(ctx, part.client, cursors)
		if err != nil {
			return tags, s.noteReply(ctx, part.addr, err)
		}
		var members []string
		removal := part.client.Pipeline()
		for tag, keys := range listed {
			members = append(members, slices.DeleteFunc(slices.Clone(keys), isOwn)...)
			removal.SRem(ctx, tag, keys)
		}
		// A key leaves its set only once it is deleted, so a crash loses nothing.
		if _, err := s.deleteOnMasters(ctx, members, skipDown); err != nil {
			return tags, err
		}
		if _, err := removal.Exec(ctx); err != nil {
			return slices.Concat(tags, members), s.noteReply(ctx, part.addr, err)
		}
		// One that was filled between those two steps would be cached and in no set.
		if left, err := s.deleteOnMasters(ctx, members, skipDown); err != nil {
			return slices.Concat(tags, left), err
		}
	}
	return nil, nil
}

// scanTags moves each cursor on, drops those that have ended, and returns the members that it saw by set.
func (s *Store) scanTags(ctx context.Context, client redis.Cmdable, cursors map[string]uint64) (map[string][]string, error) {
	pipeline, scans := client.Pipeline(), map[string]*redis.ScanCmd{}
	for key, cursor := range cursors {
		scans[key] = pipeline.SScan(ctx, key, cursor, "", membersPerScan)
	}
	if _, err := pipeline.Exec(ctx); err != nil && !isWrongType(err) {
		return nil, err
	}
	listed := map[string][]string{}
	for key, scan := range scans {
		members, cursor, err := scan.Result()
		if isWrongType(err) {
			s.refusals.Do(func() {
				s.config.Logger.Error("a rule's tag is not a set, so it lists no keys; fix: correct the rule's tags", "key", Describe(key))
			})
		} else if err != nil {
			return nil, err
		}
		if len(members) > 0 {
			listed[key] = members
		}
		if cursors[key] = cursor; cursor == 0 {
			delete(cursors, key)
		}
	}
	return listed, nil
}

func isWrongType(err error) bool { return err != nil && redis.HasErrorPrefix(err, "WRONGTYPE") }
