package invalidator

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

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
	// visitsPerTidying is how often abandoned marks are looked for: at the start, and then about once an hour.
	visitsPerTidying = int(time.Hour / visitPeriod)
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
	unmarked := trouble.New(inv.Logger, "cannot write this daemon's mark; readers with MaxStaleness will go to the database",
		"the mark is written again")
	claims := inv.newClaimer()
	for round := 0; round == 0 || pause.For(ctx, visitPeriod) == nil; round++ {
		masters, err := inv.Cache.Masters(ctx)
		if err != nil {
			continue // The store has logged it.
		}
		claim, markErr := claims.current(ctx)
		visits := make([]visit, len(masters))
		var group sync.WaitGroup
		for i, master := range masters {
			group.Go(func() { visits[i] = inv.visit(ctx, master, claim, round%visitsPerTidying == 0) })
		}
		if group.Wait(); ctx.Err() != nil {
			return
		}
		for _, v := range visits {
			markErr = errors.Join(markErr, v.markErr)
		}
		if len(inv.Cache.Down()) == 0 { // An outage has its own message.
			unmarked.Set(markErr)
		}
		inv.recover(ctx, visits)
	}
}

// visit uses one connection, so that the mark goes to the very server that was identified. claim may be nil.
func (inv *Invalidator) visit(ctx context.Context, master *redisstore.Master, claim *claim, tidy bool) (v visit) {
	conn := master.Client.Conn()
	defer conn.Close()
	v.master = master
	if v.identity, v.err = master.Probe(ctx, conn); v.err != nil {
		return v
	}
	key := mark.Key(inv.Name, master.Tag)
	now, err := conn.Time(ctx).Result()
	readAt := time.Now()
	if v.changed = !slices.Contains(slices.Collect(maps.Values(inv.masters)), v.identity); v.changed || tidy {
		v.found, v.err = inv.readMark(ctx, conn, key, now)
	}
	if v.changed && len(inv.masters) > 0 {
		// The server that was at this address may still be running, and acknowledging deletes.
		master.DropConnections()
	}
	if v.markErr = err; !v.changed && err == nil && claim != nil {
		text, _ := json.Marshal(claim.markAt(v.identity, now, readAt))
		v.markErr = conn.HSet(ctx, key, inv.id, text).Err()
	}
	return v
}

// allStillThere reports whether every master that was known has answered, unchanged.
func (inv *Invalidator) allStillThere(visits []visit) bool {
	for _, identity := range inv.masters {
		if !slices.ContainsFunc(visits, func(v visit) bool { return v.identity == identity }) {
			return false
		}
	}
	return true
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
	inv.accept(visits, layout)
}

// accept has the cluster's layout, if it is one and a master has changed.
func (inv *Invalidator) accept(visits []visit, layout string) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	known, current := map[string]string{}, inv.ledger.done().state.Position
	// A master that joins a cluster gets its keys from the others, so it is as good as they are.
	onlyJoined := layout != "" && inv.allStillThere(visits)
	inv.mastersChecked = !slices.ContainsFunc(visits, func(v visit) bool { return v.err != nil })
	if !inv.mastersChecked {
		// The one that did not answer may have replaced a master that is gone, and must not pass for one that joined.
		maps.Copy(known, inv.masters)
	}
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
		case !v.changed || len(inv.masters) == 0 || onlyJoined:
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
}
