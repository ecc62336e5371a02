package invalidator

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/internal/mark"
	"github.com/cachecanal/cachecanal/internal/pause"
	"github.com/cachecanal/cachecanal/internal/trouble"
	"github.com/cachecanal/cachecanal/invalidator/redisstore"
)

// A Redis master can forget deletes that it acknowledged: by restarting from a snapshot, or by failing over to a
// replica that lagged. The mark that it has then says how far back to go.

const (
	visitPeriod = 250 * time.Millisecond
	// abandonedMarkAge is when the mark of a daemon that has gone is removed.
	abandonedMarkAge = 7 * 24 * time.Hour
)

// visit is what one look at a master found.
type visit struct {
	master   *redisstore.Master
	identity string
	// changed masters are not the ones that were there before. found is this daemon's mark on such a one.
	changed bool
	found   mark.Mark
	err     error
	markErr error
}

func (inv *Invalidator) watchMasters(ctx context.Context) {
	unmarked := trouble.New(inv.Logger, "cannot write this daemon's mark; a Redis failover would cost a sweep", "the mark is written again")
	for first := true; first || pause.For(ctx, visitPeriod) == nil; first = false {
		masters, err := inv.Cache.Masters(ctx)
		if err != nil {
			continue // The store has logged it.
		}
		claim := inv.currentClaim(ctx)
		visits := make([]visit, len(masters))
		var group sync.WaitGroup
		for i, master := range masters {
			group.Go(func() { visits[i] = inv.visit(ctx, master, claim) })
		}
		if group.Wait(); ctx.Err() != nil {
			return
		}
		var markErr error
		for _, v := range visits {
			markErr = errors.Join(markErr, v.markErr)
		}
		unmarked.Set(markErr)
		inv.recover(ctx, visits)
	}
}

// claim is what a mark may say.
type claim struct {
	era      string
	position json.RawMessage
	fresh    time.Time
	behind   map[string]time.Time
}

// currentClaim follows work in the direction that it moves, so that nothing slips between two looks. It returns
// nil if nothing can be claimed.
func (inv *Invalidator) currentClaim(ctx context.Context) *claim {
	done := inv.ledger.done()
	applied := done
	if floor, queued := inv.backlog.queueFloor(); queued {
		applied = earlier(applied, floor)
	}
	for _, replica := range inv.replicas {
		if floor, inDebt := replica.owed(); inDebt {
			applied = earlier(applied, floor)
		}
	}
	if inv.takeSweepRequest(ctx) != nil {
		return nil
	}
	inv.mu.Lock()
	defer inv.mu.Unlock()
	c := &claim{era: inv.era, behind: map[string]time.Time{}}
	freshness := func(p progress) time.Time {
		if p.generation != done.generation {
			return time.Time{}
		}
		return p.completeAsOf
	}
	c.fresh = freshness(applied)
	for template, sweep := range inv.sweeper.open() {
		applied = earlier(applied, sweep.floor)
		if have, ok := c.behind[template.Prefix]; !ok || freshness(sweep.floor).Before(have) {
			c.behind[template.Prefix] = freshness(sweep.floor)
		}
	}
	if applied.generation == done.generation && !applied.state.IsZero() {
		c.position, _ = json.Marshal(applied.state.Position)
	}
	return c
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
		inv.sweepOutsideLog(FullSweeps(inv.Rules.Templates, CauseRetryGap, request.Reason))
	}
	inv.lastSweepRequest, inv.ignoreSweepRequest = request.ID, false
	return nil
}

// sweepOutsideLog asks for sweeps that no rewind would repeat, and so voids the older marks. The caller holds mu.
func (inv *Invalidator) sweepOutsideLog(sweeps Sweeps) {
	inv.era = rand.Text()
	inv.sweeper.requestFrom(progress{}, sweeps)
	inv.saveSoon.Store(true)
}

// visit uses one connection, so that the mark goes to the very server that was identified.
func (inv *Invalidator) visit(ctx context.Context, master *redisstore.Master, claim *claim) (v visit) {
	conn := master.Client.Conn()
	defer conn.Close()
	v.master = master
	if v.identity, v.err = master.Probe(ctx, conn); v.err != nil {
		return v
	}
	key := mark.Key(inv.Name, master.Tag)
	now, err := conn.Time(ctx).Result()
	readAt := time.Now()
	if v.changed = !slices.Contains(slices.Collect(maps.Values(inv.masters)), v.identity); v.changed {
		v.found, v.err = inv.readMark(ctx, conn, key, now)
		return v
	}
	if v.markErr = err; err != nil || claim == nil {
		return v
	}
	// Only durations cross from this machine's clock to the master's.
	onMastersClock := func(local time.Time) int64 {
		if local.IsZero() {
			return 0
		}
		return now.Add(-readAt.Sub(local)).UnixMilli()
	}
	m := mark.Mark{
		Version: mark.Version, WrittenAt: now.UnixMilli(), Master: v.identity, Position: claim.position, Era: claim.era,
		FreshAsOf: onMastersClock(claim.fresh), Behind: map[string]int64{},
	}
	for prefix, fresh := range claim.behind {
		m.Behind[prefix] = min(onMastersClock(fresh), m.FreshAsOf)
	}
	text, _ := json.Marshal(m)
	v.markErr = conn.HSet(ctx, key, inv.id, text).Err()
	return v
}

func (inv *Invalidator) readMark(ctx context.Context, conn *redis.Conn, key string, now time.Time) (own mark.Mark, err error) {
	all, err := conn.HGetAll(ctx, key).Result()
	if errors.As(err, new(redis.Error)) { // A refusal is as good as no mark.
		return own, nil
	}
	for id, text := range all {
		var m mark.Mark
		switch {
		case json.Unmarshal([]byte(text), &m) != nil, m.Version != mark.Version:
		case id == inv.id:
			own = m
		case now.Sub(time.UnixMilli(m.WrittenAt)) > abandonedMarkAge:
			conn.HDel(ctx, key, id)
		}
	}
	return own, err
}

// recover makes up for what changed masters may have forgotten, and then accepts them.
func (inv *Invalidator) recover(ctx context.Context, visits []visit) {
	layout := ""
	if slices.ContainsFunc(visits, func(v visit) bool { return v.changed }) {
		var err error
		if layout, err = inv.Cache.Layout(ctx); err != nil {
			return
		}
	}
	inv.mu.Lock()
	defer inv.mu.Unlock()
	known, current := map[string]string{}, inv.ledger.done().state.Position
	var trusted, unmarked []string
	for _, v := range visits {
		addr := v.master.Addr
		if v.err != nil {
			known[addr], trusted = inv.masters[addr], append(trusted, inv.masters[addr])
			continue
		}
		known[addr] = v.identity
		var at canal.Position
		switch {
		case !v.changed || len(inv.masters) == 0:
			trusted = append(trusted, v.identity)
		case v.found.Era == inv.era && json.Unmarshal(v.found.Position, &at) == nil && at.Server == current.Server:
			inv.Logger.Warn("a Redis master restarted or was replaced; reading the log again from its mark", "redis", addr, "mark", at.Point)
			inv.ledger.rewind(at)
			trusted = append(trusted, v.identity)
		default:
			inv.Logger.Warn("a Redis master restarted or was replaced, and has no usable mark; sweeping it", "redis", addr)
			unmarked = append(unmarked, addr)
		}
	}
	if len(unmarked) > 0 {
		sweeps := FullSweeps(inv.Rules.Templates, CauseRedisChanged, unmarked[0]+" restarted or was replaced")
		for _, sweep := range sweeps {
			sweep.Done, sweep.Layout = trusted, layout
		}
		inv.sweepOutsideLog(sweeps)
	}
	// A daemon that has never seen a master has nothing to compare with, and takes the first ones as they are.
	maps.DeleteFunc(known, func(_, identity string) bool { return identity == "" })
	if len(known) > 0 && !maps.Equal(known, inv.masters) {
		inv.masters = known
		inv.saveSoon.Store(true)
	}
	inv.mastersChecked = !slices.ContainsFunc(visits, func(v visit) bool { return v.err != nil })
}
