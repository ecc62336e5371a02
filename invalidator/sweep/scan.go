package sweep

import (
	"context"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/cachecanal/cachecanal/invalidator/rules"
	"github.com/cachecanal/cachecanal/invalidator/target"
)

// scan is a pass over one master.
type scan struct {
	walk
	conn    *redis.Conn
	chooser *chooser
	// keys matches what SCAN returns, and fields a hash's key with one of its fields.
	keys, fields *rules.Matcher
}

func newScan(w walk, master string, conn *redis.Conn, templates []*rules.Template, sweeps rules.Sweeps) *scan {
	var keys, fields []*rules.Template
	for _, template := range templates {
		if keys = append(keys, template.KeyTemplate()); template.Kind == target.HashField {
			fields = append(fields, template)
		}
	}
	return &scan{w, conn, newChooser(w.Pass, master, sweeps), rules.NewMatcher(keys, w.Shapes), rules.NewMatcher(fields, w.Shapes)}
}

func (s *scan) run(ctx context.Context) error {
	pattern := s.keys.ScanPattern()
	for cursor, done := uint64(0), false; !done; done = cursor == 0 {
		if err := s.scans.WaitN(ctx, scanStep); err != nil {
			return err
		}
		keys, next, err := s.conn.Scan(ctx, cursor, pattern, scanStep).Result()
		if err != nil {
			return err
		}
		if err := s.addKeys(ctx, keys); err != nil {
			return err
		}
		if err := s.deleteChosen(ctx, scanStep, next == 0); err != nil {
			return err
		}
		cursor = next
	}
	return nil
}

func (s *scan) addKeys(ctx context.Context, keys []string) error {
	for _, key := range keys {
		isHash := false
		for _, candidate := range candidatesOf(target.Key(key), s.keys.Match(key)) {
			switch template := candidate.Matches[0].Template; {
			case template.IsHashOfFields():
				isHash = true
			case template.Kind == target.TagSet:
				s.chooser.add(rules.Candidate{Target: target.Tag(key), Matches: candidate.Matches})
			default:
				s.chooser.add(candidate)
			}
		}
		if isHash {
			if err := s.addFields(ctx, key); err != nil && !redis.HasErrorPrefix(err, "WRONGTYPE") {
				return err
			}
		}
	}
	return nil
}

// addFields spares the fields that no template can name.
func (s *scan) addFields(ctx context.Context, key string) error {
	for cursor, done := uint64(0), false; !done; done = cursor == 0 {
		pairs, next, err := s.conn.HScan(ctx, key, cursor, "", scanStep).Result()
		if err != nil {
			return err
		}
		for pair := range slices.Chunk(pairs, 2) {
			field := target.Field(key, pair[0])
			for _, candidate := range candidatesOf(field, s.fields.Match(rules.MatchText(field))) {
				s.chooser.add(candidate)
			}
		}
		if err := s.scans.WaitN(ctx, min(len(pairs)/2, scanStep)); err != nil {
			return err
		}
		if cursor = next; cursor != 0 {
			if err := s.deleteChosen(ctx, 0, false); err != nil {
				return err
			}
		}
	}
	return nil
}

// deleteChosen ends a step that looked at about this many keys.
func (s *scan) deleteChosen(ctx context.Context, scanned int, end bool) error {
	taken, err := s.chooser.take(ctx, end)
	if err != nil {
		return err
	}
	for chunk := range slices.Chunk(taken, scanStep) {
		if s.DryRun {
			break
		}
		if err := s.deletes.WaitN(ctx, len(chunk)); err != nil {
			return err
		}
		if err := s.Cache.Delete(ctx, chunk).Err(); err != nil {
			return err
		}
	}
	if s.OnStep == nil {
		return nil
	}
	return s.OnStep(scanned, taken)
}
