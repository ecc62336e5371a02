package invalidator

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/internal/pause"
	"github.com/cachecanal/cachecanal/internal/trouble"
	"github.com/cachecanal/cachecanal/invalidator/redisstore"
	"github.com/cachecanal/cachecanal/invalidator/rules"
)

// A Redis master can forget deletes that it acknowledged: by restarting from a snapshot, or by failing over to a
// replica that lagged. The mark that it has then says how far back to go.

const (
	visitPeriod = 250 * time.Millisecond
	// visitsPerTidying is how often abandoned marks are looked for: at the start, and then about once an hour.
	visitsPerTidying = int(time.Hour / visitPeriod)
)

// watcher visits the masters, for one goroutine.
type watcher struct {
	*claimer
	unmarked *trouble.Log
	// answered says, of each address that has ever answered, whether it did so last time.
	answered map[string]bool
	// unsaved is set while no checkpoint has the remedy for a rollback. A new mark would erase the only sign of it.
	unsaved bool
}

// visit is what one look at a master found.
type visit struct {
	master   *redisstore.Master
	identity string
	// knownAt is the address that the master had last time. It is empty for one that was not there before.
	knownAt string
	// goBackTo, for a master that may have forgotten deletes, has the records that say which.
	goBackTo []record
	// serials are those that it is now known to have.
	serials map[string]int64
	err     error
	markErr error
}

func (v visit) changed() bool { return v.err == nil && v.knownAt == "" }

func (inv *Invalidator) watchMasters(ctx context.Context) {
	w := &watcher{claimer: inv.newClaimer(), answered: map[string]bool{}}
	w.unmarked = trouble.New(inv.Logger, "cannot write this daemon's mark; readers with MaxStaleness will go to the database",
		"the mark is written again")
	for round := 0; round == 0 || pause.For(ctx, visitPeriod) == nil; round++ {
		w.visitAll(ctx, round%visitsPerTidying == 0)
	}
	// Without a last mark, the next start could not tell that the last deletes had been undone.
	if len(inv.Cache.Down()) == 0 {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*visitPeriod)
		defer cancel()
		w.visitAll(ctx, false)
	}
}

func (w *watcher) visitAll(ctx context.Context, tidy bool) {
	masters, err := w.Cache.Masters(ctx)
	if err != nil { // The store has logged it.
		for addr := range w.answered {
			w.answered[addr] = w.answered[addr] && ctx.Err() != nil
		}
		return
	}
	if saved := w.saved.Load(); saved != nil && saved.Acknowledged.Rollbacks == w.acknowledged.Rollbacks {
		w.unsaved = false
	}
	claim, markErr := w.current(ctx)
	visits := make([]visit, len(masters))
	var group sync.WaitGroup
	for i, master := range masters {
		group.Go(func() { visits[i] = w.visit(ctx, master, masters, claim, tidy) })
	}
	if group.Wait(); ctx.Err() != nil {
		return
	}
	for _, v := range visits {
		markErr = errors.Join(markErr, v.markErr)
	}
	if len(w.Cache.Down()) == 0 { // An outage has its own message.
		w.unmarked.Set(markErr)
	}
	layout := ""
	if slices.ContainsFunc(visits, func(v visit) bool { return len(v.goBackTo) > 0 }) {
		layout, err = w.Cache.Layout(ctx)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.mastersChecked = false; err == nil {
		w.accept(visits, layout)
	}
}

// visit uses one connection, so that the mark goes to the very server that was identified. claim may be nil.
func (w *watcher) visit(ctx context.Context, master *redisstore.Master, all []*redisstore.Master, claim *claim, tidy bool) (v visit) {
	conn := master.Client.Conn()
	defer conn.Close()
	v.master = master
	if v.identity, v.err = master.Probe(ctx, conn); v.err != nil {
		return v
	}
	v.knownAt = w.recognize(master.Addr, v.identity, all)
	acknowledged := w.acknowledged.Serials[v.knownAt]
	now, timeErr := conn.Time(ctx).Result()
	readAt := time.Now()
	found, err := w.readRecords(ctx, conn, master)
	// A refusal that will last is as good as no mark. A server that is still loading, or joining its cluster, has one.
	refused := redis.IsPermissionError(err) || redis.HasErrorPrefix(err, "WRONGTYPE")
	switch {
	case v.knownAt != "" && (refused || slotIsMoving(err)):
		v.serials, v.markErr = acknowledged, err
		return v
	case err != nil && !refused:
		v.err = err
		return v
	}
	if v.markErr = timeErr; tidy && timeErr == nil {
		w.removeAbandoned(ctx, conn, master, now)
	}
	identified := w.identifies(v.identity)
	v.serials, v.goBackTo = found.serials(), found.older(acknowledged, identified)
	// An outage may have been a restart, which lost only deletes that are newer than the mark.
	answered, seen := w.answered[master.Addr]
	if v.changed() || !identified && seen && !answered && (claim == nil || claim.serial != found.mark.Serial) {
		v.goBackTo = append(v.goBackTo, found.mark)
	}
	switch {
	case len(v.goBackTo) > 0 && len(w.masters) > 0:
		// The server that was at this address may still be running, and acknowledging deletes.
		master.DropConnections()
	case !v.changed() && !w.unsaved && timeErr == nil && claim != nil:
		v.markErr = found.write(ctx, conn, claim.markAt(v.identity, now, readAt), v.serials)
	}
	return v
}

func slotIsMoving(err error) bool {
	_, asked := redis.IsAskError(err)
	_, moved := redis.IsMovedError(err)
	return asked || moved
}

// identifies reports whether the identity tells a master from the others, and from itself after a restart.
func (w *watcher) identifies(identity string) bool {
	bearers := 0
	for _, known := range w.masters {
		if known == identity {
			bearers++
		}
	}
	return bearers <= 1 && !redisstore.Anonymous(identity)
}

// recognize returns the address under which the master is known, or nothing.
func (w *watcher) recognize(addr, identity string, all []*redisstore.Master) string {
	if w.masters[addr] == identity {
		return addr
	}
	for old, known := range w.masters {
		if known == identity && w.identifies(identity) && !slices.ContainsFunc(all, func(m *redisstore.Master) bool { return m.Addr == old }) {
			return old
		}
	}
	return ""
}

// allStillThere reports whether every master that was known has answered, unchanged.
func (w *watcher) allStillThere(visits []visit) bool {
	for addr := range w.masters {
		if !slices.ContainsFunc(visits, func(v visit) bool { return v.knownAt == addr && len(v.goBackTo) == 0 }) {
			return false
		}
	}
	return true
}

// accept makes up for what the masters may have forgotten, and then takes them as they are. It has the cluster's
// layout, if it is one and a master is in doubt. The caller holds mu.
func (w *watcher) accept(visits []visit, layout string) {
	known, serials := map[string]string{}, map[string]map[string]int64{}
	allAnswered := !slices.ContainsFunc(visits, func(v visit) bool { return v.err != nil })
	if !allAnswered {
		// The one that did not answer may have replaced a master that is gone, and must not pass for one that joined.
		maps.Copy(known, w.masters)
		maps.Copy(serials, w.acknowledged.Serials)
	}
	// A daemon that has never seen a master has nothing to compare with, and takes the first ones as they are. A
	// master that joins a cluster gets its keys from the others, so it is as good as they are.
	nothingLost := len(w.masters) == 0 || layout != "" && w.allStillThere(visits)
	w.mastersChecked = allAnswered
	var trusted []string
	var toSweep string
	for _, v := range visits {
		addr := v.master.Addr
		if v.err == nil {
			known[addr], serials[addr], w.answered[addr] = v.identity, v.serials, true
		} else if w.answered[addr] {
			w.answered[addr] = false
		}
		if len(v.goBackTo) > 0 && !nothingLost {
			w.mastersChecked = false // The status has yet to show the remedy.
			if what, rewound := w.goBack(v); !rewound {
				toSweep = cmp.Or(toSweep, addr+" "+what)
				continue
			}
		}
		trusted = append(trusted, v.master.Name(known[addr]))
	}
	if toSweep != "" {
		sweeps := rules.FullSweeps(w.Rules.Templates, rules.CauseRedisChanged, toSweep)
		for _, sweep := range sweeps {
			sweep.Done, sweep.Layout = trusted, layout
		}
		w.sweepOutsideLog(sweeps)
	}
	if len(known) == 0 {
		return
	}
	if w.acknowledged.Serials = serials; w.unsaved || !maps.Equal(known, w.masters) {
		w.masters = known
		w.saveSoon.Store(true)
	}
}

// goBack has the log read again from where the master's records say, if they all can. It returns what happened to
// the master.
func (w *watcher) goBack(v visit) (what string, rewound bool) {
	what = "restarted or was replaced"
	if !v.changed() {
		what, w.unsaved = "may have gone back in time", true
		w.acknowledged.Rollbacks++
	}
	positions, server := make([]canal.Position, len(v.goBackTo)), w.ledger.done().state.Position.Server
	for i, found := range v.goBackTo {
		if found.Era != w.era || json.Unmarshal(found.Position, &positions[i]) != nil || positions[i].Server != server {
			w.Logger.Warn("a Redis master "+what+", and has no usable mark; sweeping it", "redis", v.master.Addr)
			return what, false
		}
	}
	earliest := slices.MinFunc(positions, func(a, b canal.Position) int { return a.Compare(b.Point) })
	w.Logger.Warn("a Redis master "+what+"; reading the log again from its mark", "redis", v.master.Addr, "mark", earliest.Point)
	w.ledger.rewind(earliest)
	return what, true
}
