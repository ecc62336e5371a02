package invalidator

import (
	"context"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/internal/pause"
	"github.com/cachecanal/cachecanal/internal/trouble"
	"github.com/cachecanal/cachecanal/invalidator/rules"
)

// replicaLane does each job again once one replica has applied it, since a reader may have cached the old row
// from there meanwhile.
type replicaLane struct {
	*Invalidator
	*lane
	addr    string
	lagging *trouble.Log
	// owesNewRules is set until the sweep of new rules is on record for this replica. No log would repeat it.
	owesNewRules atomic.Bool

	mu sync.Mutex
	// debt counts the times that jobs were dropped, and paid those that a sweep has made up for.
	debt, paid int
	// onlyNew is set while the debt is only that the replica, or a rule, is new.
	onlyNew bool
	// debtFloor is the progress before the dropped jobs.
	debtFloor progress
	// unscheduled is set while the debt has no job in the lane.
	unscheduled bool
	// dropWaiting makes the lane give up the jobs that it is waiting on.
	dropWaiting context.CancelFunc
}

func (inv *Invalidator) newReplicaLane(addr string, from *Checkpoint) *replicaLane {
	r := &replicaLane{
		Invalidator: inv, lane: newLane(), addr: addr, dropWaiting: func() {},
		lagging: trouble.New(inv.Logger.With("replica", addr), "a replica is behind; its deletes wait", "the replica has caught up"),
	}
	r.owesNewRules.Store(inv.newRuleSweeps != nil)
	if behind := slices.Contains(from.OwedToReplicas, addr); behind || from.isNewReplica(addr, inv.Settings) {
		r.debt, r.unscheduled, r.onlyNew = 1, true, !behind
	}
	return r
}

// offer never blocks: a dead replica delays only its own deletes. obsolete is set when the positions that earlier
// jobs wait for may never come.
func (r *replicaLane) offer(job delayed, obsolete bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if full := r.size() >= maxWaitingBytes; full || obsolete && r.size() > 0 {
		if r.debt == r.paid {
			r.debtFloor = r.ledger.done()
		}
		r.debt, r.unscheduled, r.onlyNew = r.debt+1, true, false
		r.dropWaiting()
		r.finish(r.ledger, r.takeUntil(time.Now(), math.MaxInt))
		r.Logger.Warn("dropped the deletes that waited for a replica; a sweep follows once it has caught up", "replica", r.addr)
	}
	job.at = time.Now()
	switch debt := r.debt; {
	case r.unscheduled:
		r.unscheduled = false
		cause := rules.CauseReplica
		if r.onlyNew {
			cause = rules.CauseNewRule
		}
		job.Job = rules.Job{Sweeps: rules.FullSweeps(r.Rules.Templates, cause, r.addr+" has caught up")}
		job.entry, job.after = nil, func() {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.paid = max(r.paid, debt)
			r.owesNewRules.Store(false)
		}
	case len(job.Targets) == 0 && len(job.Sweeps) == 0:
		return
	}
	job.entry = r.ledger.hold(job.entry)
	r.push(job)
}

func (r *replicaLane) owed() (floor progress, inDebt bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.debtFloor, r.debt > r.paid
}

// record adds the sweep that the replica is owed to a checkpoint.
func (r *replicaLane) record(c *Checkpoint) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if inDebt := r.debt > r.paid; inDebt && !r.onlyNew {
		c.OwedToReplicas = append(c.OwedToReplicas, r.addr)
	} else if inDebt || r.owesNewRules.Load() {
		c.NewToReplicas = append(c.NewToReplicas, r.addr)
	}
}

func (r *replicaLane) run(ctx context.Context) {
	replica := r.Source.Replica(r.addr)
	defer replica.Close()
	for ctx.Err() == nil {
		r.mu.Lock()
		waitCtx, cancel := context.WithCancel(ctx)
		r.dropWaiting = cancel
		r.mu.Unlock()

		jobs, _ := r.next(waitCtx)
		applied := len(jobs) > 0 && r.awaitApplied(waitCtx, replica, jobs[len(jobs)-1].through)
		cancel()
		if applied && r.repeat(ctx, jobs) != nil || ctx.Err() != nil {
			return // The holds stay, so the checkpoint does.
		}
		r.finish(r.ledger, jobs)
	}
}

func (r *replicaLane) awaitApplied(ctx context.Context, replica *canal.Replica, through canal.Progress) bool {
	const ordinaryLag = 5 * time.Second
	for began := time.Now(); ; {
		err := replica.AwaitApplied(ctx, through)
		if ctx.Err() != nil {
			return false
		}
		if err == nil || time.Since(began) > ordinaryLag {
			r.lagging.Set(err)
		}
		if err == nil || pause.For(ctx, 100*time.Millisecond) != nil {
			return err == nil
		}
	}
}

func (r *replicaLane) repeat(ctx context.Context, jobs []delayed) error {
	appliedAt := time.Now()
	if err := r.deleteAgain(ctx, jobs); err != nil {
		return err
	}
	if err := awaitRoom(ctx, r.second.size); err != nil {
		return err
	}
	for _, job := range jobs {
		job.at = appliedAt
		r.afterDelay(job, appliedAt)
	}
	return nil
}
