package redisstore

import (
	"context"

	"github.com/redis/go-redis/v9"
)

// Places returns where to keep data that an application finds by its key. That is one place, except in a ring:
// clients differ in their hash, so each shard needs a copy. Each function gives a place's client, and fails at once
// while it is known to be down.
func (s *Store) Places() (places []func(context.Context) (redis.Cmdable, error)) {
	if s.config.Mode != Ring {
		return append(places, func(ctx context.Context) (redis.Cmdable, error) {
			if down := s.Down(); len(down) > 0 {
				return nil, down[0]
			}
			return s.Client(ctx)
		})
	}
	t, _ := s.connect(context.Background()) // With the mode known, this neither dials nor fails.
	for _, master := range t.masters {
		places = append(places, func(context.Context) (redis.Cmdable, error) {
			if err := s.downErr(master.Addr); err != nil {
				return nil, err
			}
			return master.Client, nil
		})
	}
	return places
}
