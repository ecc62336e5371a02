package monitor

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/cachecanal/cachecanal/invalidator/target"
	"github.com/cachecanal/cachecanal/report/audit"
)

// scansPerTick bounds the search for the rules' keys in a cache that has few of them.
const scansPerTick = 8

// drawer chooses the keys to audit: some that were just invalidated, since races leave their mark there, and the
// rest as SCAN gives them, which is in no order and comes to each in the end.
type drawer struct {
	lastDrawn time.Time
	recent    []recentKey

	master   int
	cursor   uint64
	lapBegan time.Time
	scanned  []audit.Target
}

type recentKey struct {
	key string
	due time.Time
}

func (d *drawer) draw(ctx context.Context, h *history, p *pipeline, auditor *audit.Auditor) ([]audit.Target, error) {
	now, settings := time.Now(), p.config.Audit
	// The first look is after the second delete, when readers have filled the key again. The next is for a slow one.
	for _, key := range h.draw(d.lastDrawn, (settings.Rate+2)/4) {
		for _, delay := range []time.Duration{time.Second, time.Second + settings.Wait} {
			if len(d.recent) < maxRecentKeys && key.Kind == target.WholeKey {
				d.recent = append(d.recent, recentKey{strings.Clone(key.Text), now.Add(p.config.SecondDelete + delay)})
			}
		}
	}
	var due []string
	d.lastDrawn, d.recent = now, slices.DeleteFunc(d.recent, func(r recentKey) bool {
		take := r.due.Before(now) && len(due) < settings.Rate
		if take {
			due = append(due, r.key)
		}
		return take
	})
	slices.Sort(due)
	due = slices.Compact(due)
	targets, err := auditor.Targets(ctx, due...)
	if err != nil {
		return nil, err
	}
	wanted := settings.Rate - len(due)
	for i := 0; err == nil && i < scansPerTick+wanted/audit.ScanStep && len(d.scanned) < wanted; i++ {
		// A small cache is not checked over and over while its mismatches are still being watched.
		if d.master == 0 && d.cursor == 0 {
			if time.Since(d.lapBegan) < settings.Wait {
				break
			}
			d.lapBegan = now
		}
		err = d.scan(ctx, auditor)
	}
	count := min(wanted, len(d.scanned))
	targets, d.scanned = append(targets, d.scanned[:count]...), d.scanned[count:]
	return targets, err
}

const maxRecentKeys = 50_000

// scan takes one step. A cursor that outlives its server only makes a lap miss some keys.
func (d *drawer) scan(ctx context.Context, auditor *audit.Auditor) error {
	masters, err := auditor.Cache.Masters(ctx)
	if err != nil {
		return err
	}
	master := masters[d.master%len(masters)]
	keys, cursor, err := master.Client.Scan(ctx, d.cursor, auditor.ScanPattern(), audit.ScanStep).Result()
	if err != nil {
		return fmt.Errorf("scan Redis at %s: %w", master.Addr, err)
	}
	if d.cursor, d.scanned = cursor, append(d.scanned, auditor.Select(ctx, master.Addr, keys)...); cursor == 0 {
		d.master = (d.master + 1) % len(masters)
	}
	return nil
}
