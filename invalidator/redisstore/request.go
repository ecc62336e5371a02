package redisstore

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/cachecanal/cachecanal/internal/mark"
)

// SweepRequest asks a pipeline's daemons to sweep every rule. Only the latest is kept, and it stays, so that each
// daemon can act on it once.
type SweepRequest struct {
	Version int    `json:"version"`
	ID      string `json:"id"`
	Reason  string `json:"reason"`
}

func sweepRequestKey(pipeline string) string { return mark.Prefix + "sweep:" + pipeline }

// RequestSweep records a request.
func (s *Store) RequestSweep(ctx context.Context, pipeline, reason string) error {
	t, err := s.connect(ctx)
	if err != nil {
		return err
	}
	text, _ := json.Marshal(SweepRequest{Version: 1, ID: rand.Text(), Reason: reason})
	if t.cluster != nil {
		return s.Explain(s.config.Addrs[0], t.cluster.Set(ctx, sweepRequestKey(pipeline), text, 0).Err())
	}
	// In a ring, a daemon that spells the addresses differently looks on another shard.
	for _, master := range t.masters {
		if err := master.Client.Set(ctx, sweepRequestKey(pipeline), text, 0).Err(); err != nil {
			return s.Explain(master.Addr, err)
		}
	}
	return nil
}

// SweepRequest returns the latest request. Its ID is empty if there is none.
func (s *Store) SweepRequest(ctx context.Context, pipeline string) (request SweepRequest, err error) {
	client, err := s.Client(ctx)
	if err != nil {
		return request, err
	}
	text, err := client.Get(ctx, sweepRequestKey(pipeline)).Result()
	if errors.Is(err, redis.Nil) && !fromSentinels(err) {
		return request, nil
	} else if err != nil {
		return request, s.Explain(s.config.Addrs[0], err)
	}
	// A request that cannot be read is still a request.
	if json.Unmarshal([]byte(text), &request) != nil || request.ID == "" {
		request = SweepRequest{ID: fmt.Sprintf("%x", sha256.Sum256([]byte(text))), Reason: "a request of an unknown form"}
	}
	return request, nil
}
