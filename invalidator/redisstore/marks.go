package redisstore

import (
	"context"
	"slices"
	"time"

	"github.com/cachecanal/cachecanal/internal/mark"
)

// Marks returns a pipeline's marks on the first master that is not known to be down, by daemon, and that master's time.
func (s *Store) Marks(ctx context.Context, pipeline string) (map[string]string, time.Time, error) {
	masters, err := s.Masters(ctx)
	if err != nil {
		return nil, time.Time{}, err
	}
	m := masters[max(slices.IndexFunc(masters, func(m *Master) bool { return m.Down() == nil }), 0)]
	pipe := m.Client.Pipeline()
	marks, now := pipe.HGetAll(ctx, mark.Key(pipeline, m.Tag)), pipe.Time(ctx)
	if _, err := pipe.Exec(ctx); err != nil && !isWrongType(err) {
		return nil, time.Time{}, s.Explain(m.Addr, err)
	}
	return marks.Val(), now.Val(), nil
}
