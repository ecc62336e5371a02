package invalidator

import (
	"context"
	"crypto/rand"
	"slices"
	"time"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/invalidator/rules"
)

// overlapKeys is the size from which a batch is deleted while the next is made ready. Redis is the bottleneck of
// a catch-up, and must not stand idle between two.
const overlapKeys = 2000

// handle cannot fail: once a batch is in the ledger, each part of it is done or has a hold.
func (inv *Invalidator) handle(ctx context.Context, batch *canal.Batch, e *entry) {
	inv.updateView(batch.State.Catalog)
	if inv.BeforeDelete != nil {
		shown := *batch
		if inv.names.problem() != nil {
			shown.CompleteAsOf = time.Time{}
		}
		inv.BeforeDelete(ctx, &shown)
	}
	obsolete := inv.noteDoubts(batch)
	job := delayed{Job: inv.expander.Expand(batch), at: batch.VisibleAt, through: batch.Through, entry: e}
	event := Event{
		Kind: EventChanged, Keys: job.Targets, Origins: job.Origins, Rows: job.Rows,
		Transactions: slices.Clone(batch.Transactions), ReadAt: batch.ReadAt, CompleteAsOf: batch.CompleteAsOf,
	}
	changed := len(batch.Changes) > 0 || len(batch.Doubts) > 0
	readAsOf := batch.ReadAsOf
	previous, done := inv.lastBatch, make(chan struct{})
	inv.lastBatch = done
	carryOut := func() {
		defer close(done)
		defer inv.ledger.release(e)
		deletedAt := time.Now()
		if changed {
			inv.backlog.delete(ctx, event, e)
		}
		if <-previous; changed { // The lanes are in the log's order.
			inv.afterDelay(job, deletedAt)
		}
		inv.offerToReplicas(job, obsolete)
		inv.readAsOf.Store(&readAsOf)
		if !event.CompleteAsOf.Equal(*inv.completeAsOf.Load()) {
			inv.completeAsOf.Store(new(event.CompleteAsOf))
		}
	}
	if len(job.Targets) < overlapKeys {
		carryOut()
		return
	}
	go carryOut()
	<-previous
}

func (inv *Invalidator) offerToReplicas(job delayed, obsolete bool) {
	if len(inv.replicas) == 0 {
		return
	}
	var sweeps rules.Sweeps
	sweeps.Merge(job.Sweeps)
	sweeps.Merge(inv.newRuleSweeps)
	for _, replica := range inv.replicas {
		if job.Sweeps = sweeps; inv.newRuleSweeps != nil {
			job.after = func() { replica.owesNewRules.Store(false) }
		}
		replica.offer(job, obsolete)
	}
	inv.newRuleSweeps = nil
}

// noteDoubts logs why rows are in doubt, and reports whether the stream has left its old log.
func (inv *Invalidator) noteDoubts(batch *canal.Batch) (newLog bool) {
	if inv.SkipFirstSweep {
		batch.Doubts = slices.DeleteFunc(batch.Doubts, func(d canal.Doubt) bool { return d.Cause == canal.CauseFirstStart })
	}
	for _, doubt := range batch.Doubts {
		if doubt.Cause == canal.CauseLogLost {
			newLog = true
			inv.Logger.Error("changes may have been missed; carrying on from the log's end, and sweeping every rule", "reason", doubt.Detail)
		}
		if !doubt.Cause.InLog() {
			inv.mu.Lock()
			inv.era = rand.Text()
			inv.mu.Unlock()
		}
	}
	return newLog
}
