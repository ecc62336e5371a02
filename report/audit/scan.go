package audit

import (
	"context"
	"fmt"

	"golang.org/x/time/rate"

	"github.com/cachecanal/cachecanal/invalidator/redisstore"
)

// ScanStep is how many keys one SCAN looks at. Redis serves nobody else meanwhile, for about 0.2 ms.
const ScanStep = 250

// Scan gives visit the keys of every master that fit a pattern, after each step. It looks at no more than
// perSecond keys a second, unless that is zero.
func Scan(ctx context.Context, cache *redisstore.Store, pattern string, perSecond int, visit func(*redisstore.Master, []string) error) error {
	masters, err := cache.Masters(ctx)
	if err != nil {
		return err
	}
	limiter := Limiter(perSecond, ScanStep)
	for _, master := range masters {
		if err := scanMaster(ctx, master, pattern, limiter, visit); err != nil {
			return err
		}
	}
	return nil
}

func scanMaster(ctx context.Context, master *redisstore.Master, pattern string, limiter *rate.Limiter, visit func(*redisstore.Master, []string) error) error {
	// A cursor means nothing to another process, and a connection cannot outlive its server.
	conn := master.Client.Conn()
	defer conn.Close()
	for cursor := uint64(0); ; {
		if err := limiter.WaitN(ctx, ScanStep); err != nil {
			return err
		}
		keys, next, err := conn.Scan(ctx, cursor, pattern, ScanStep).Result()
		if err != nil {
			return fmt.Errorf("scan Redis at %s: %w", master.Addr, err)
		}
		if err := visit(master, keys); err != nil || next == 0 {
			return err
		}
		cursor = next
	}
}

// Limiter returns a limiter for steps of up to burst keys. Zero a second is no limit.
func Limiter(perSecond, burst int) *rate.Limiter {
	if perSecond == 0 {
		return rate.NewLimiter(rate.Inf, burst)
	}
	return rate.NewLimiter(rate.Limit(perSecond), burst)
}
