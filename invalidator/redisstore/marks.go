package redisstore

import (
	"context"
	"time"

	"github.com/cachecanal/cachecanal/internal/mark"
)

// Marks returns a pipeline's marks on one master, by daemon, and that master's time.
func (s *Store) Marks(ctx context.Context, pipeline string) (map[string]string, time.Time, error) {
	masters, err := s.Masters(ctx)
	if err != nil {
		return nil, time.Time{}, err
	}
	pipe := masters[0].Client.Pipeline()
	marks, now := pipe.HGetAll(ctx, mark.Key(pipeline, masters[0].Tag)), pipe.Time(ctx)
	if _, err := pipe.Exec(ctx); err != nil && !isWrongType(err) {
		return nil, time.Time{}, s.Explain(masters[0].Addr, err)
	}
	return marks.Val(), now.Val(), nil
}
