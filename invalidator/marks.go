package invalidator

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"maps"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/internal/mark"
	"github.com/cachecanal/cachecanal/invalidator/redisstore"
	"github.com/cachecanal/cachecanal/invalidator/rules"
)

// abandonedMarkAge is when the mark of a daemon that has gone is removed.
const abandonedMarkAge = 7 * 24 * time.Hour

// claim is what a mark may say.
type claim struct {
	serial   int64
	era      string
	source   *mark.Source
	position json.RawMessage
	covers   []string
	forms    []byte
	fresh    time.Time
	behind   map[string]time.Time
}

// claimer works out claims, for one goroutine.
type claimer struct {
	*Invalidator
	covers []string
	// forms are packed, and are those of the catalog's columns.
	forms   []byte
	catalog *canal.Catalog
	// An era begins when a doubt is read, and that doubt's sweep is on record only once its batch is finished.
	// Until then, a position would be one in the old log. eraBegan is a batch no earlier than that one.
	lastEra  string
	eraBegan uint64
	// serial is that of the last claim, which was made after this work.
	serial int64
	work   work
}

// work differs between two moments if the cache has had more to remember in between.
type work struct {
	era, position string
	deletes       uint64
}

func (inv *Invalidator) newClaimer() *claimer {
	c := &claimer{Invalidator: inv, covers: inv.Rules.Covers()}
	for _, serials := range inv.acknowledged.Serials {
		for _, serial := range serials {
			c.serial = max(c.serial, serial)
		}
	}
	return c
}

// current follows work in the direction that it moves, so that nothing slips between two looks.
func (c *claimer) current(ctx context.Context) (*claim, error) {
	done := c.ledger.done()
	applied := done
	floor, queued := c.backlog.queueFloor()
	if queued {
		applied = earlier(applied, floor)
	}
	for _, replica := range c.replicas {
		if floor, inDebt := replica.owed(); inDebt {
			applied = earlier(applied, floor)
		}
	}
	if err := c.takeSweepRequest(ctx); err != nil {
		return nil, err
	}
	c.updateForms()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.lastEra != c.era {
		c.lastEra, c.eraBegan = c.era, c.ledger.lastOpened()
	}
	freshness := func(p progress) time.Time {
		if p.generation != done.generation {
			return time.Time{}
		}
		return p.completeAsOf
	}
	made := &claim{era: c.era, covers: c.covers, forms: c.forms, fresh: freshness(applied), behind: map[string]time.Time{}}
	var contested error
	if made.source, _, contested = c.names.state(); contested != nil {
		made.fresh = time.Time{}
	}
	for template, floor := range c.sweeper.floors() {
		applied = earlier(applied, floor)
		if have, ok := made.behind[template.Prefix]; !ok || freshness(floor).Before(have) {
			made.behind[template.Prefix] = freshness(floor)
		}
	}
	if done.sequence >= c.eraBegan {
		c.eraBegan = 0 // A rewind has no batch number.
		if applied.generation == done.generation && !applied.state.IsZero() {
			made.position, _ = json.Marshal(applied.state.Position)
		}
	}
	// The queue's deletes may be done by another process. An idle daemon keeps its serial, and so its checkpoint.
	if now := (work{made.era, string(made.position), c.deletes.Load()}); now != c.work || queued {
		// By the clock, since a crash loses the last few serials.
		c.work, c.serial = now, max(c.serial+1, time.Now().UnixMicro())
	}
	made.serial = c.serial
	return made, nil
}

func (c *claimer) updateForms() {
	catalog := c.view.Load().catalog
	if catalog != c.catalog && (c.catalog == nil || !maps.EqualFunc(c.catalog.Tables, catalog.Tables, sameColumns)) {
		c.forms = mark.Pack(c.Rules.Forms(catalog))
	}
	c.catalog = catalog
}

func (l *ledger) lastOpened() uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.sequence
}

// markAt returns the claim as a mark for a master whose clock showed now, no later than readAt.
func (c *claim) markAt(identity string, now, readAt time.Time) mark.Mark {
	// Only durations cross from this machine's clock to the master's.
	onMastersClock := func(local time.Time) int64 {
		if local.IsZero() {
			return 0
		}
		return now.Add(-readAt.Sub(local)).UnixMilli()
	}
	m := mark.Mark{
		Version: mark.Version, WrittenAt: now.UnixMilli(), Master: identity, Serial: c.serial, Position: c.position, Era: c.era,
		Source: c.source, Covers: c.covers, Forms: c.forms, FreshAsOf: onMastersClock(c.fresh), Behind: map[string]int64{},
	}
	for prefix, fresh := range c.behind {
		m.Behind[prefix] = min(onMastersClock(fresh), m.FreshAsOf)
	}
	return m
}

// takeSweepRequest carries out what a retry consumer has asked for. Each daemon does so once.
func (inv *Invalidator) takeSweepRequest(ctx context.Context) error {
	if inv.Queue == nil {
		return nil
	}
	request, err := inv.Cache.SweepRequest(ctx, inv.Name)
	if err != nil {
		return err
	}
	inv.mu.Lock()
	defer inv.mu.Unlock()
	if request.ID != "" && request.ID != inv.lastSweepRequest && !inv.ignoreSweepRequest {
		inv.Logger.Warn("sweeping every rule, since the retry queue has lost deletes", "reason", request.Reason)
		inv.sweepOutsideLog(rules.FullSweeps(inv.Rules.Templates, rules.CauseRetryGap, request.Reason))
	}
	inv.lastSweepRequest, inv.ignoreSweepRequest = request.ID, false
	return nil
}

// sweepOutsideLog asks for sweeps that no rewind would repeat, and so voids the older marks. The caller holds mu.
func (inv *Invalidator) sweepOutsideLog(sweeps rules.Sweeps) {
	inv.era = rand.Text()
	inv.sweeper.requestFrom(progress{}, sweeps)
	inv.saveSoon.Store(true)
}

// removeAbandoned removes the marks and stamps of daemons that have gone.
func (inv *Invalidator) removeAbandoned(ctx context.Context, conn *redis.Conn, master *redisstore.Master, now time.Time) {
	key := mark.Key(inv.Name, master.Tag)
	for id, text := range conn.HGetAll(ctx, key).Val() {
		var m mark.Mark
		if id != inv.id && json.Unmarshal([]byte(text), &m) == nil && m.Version == mark.Version &&
			now.Sub(time.UnixMilli(m.WrittenAt)) > abandonedMarkAge {
			for _, tag := range master.ShardTags() {
				conn.HDel(ctx, mark.StampKey(inv.Name, tag), stampFields(id)...)
			}
			conn.HDel(ctx, key, id)
		}
	}
}
