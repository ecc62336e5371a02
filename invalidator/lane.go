package invalidator

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/internal/pause"
	"github.com/cachecanal/cachecanal/invalidator/rules"
	"github.com/cachecanal/cachecanal/invalidator/target"
)

// laneGrain is how late a delayed job may be, so that it can share a round trip with its neighbours.
const laneGrain = 20 * time.Millisecond

// maxGroupBytes bounds what is unpacked at once. A whole backlog is due at the same moment.
const maxGroupBytes = 256 << 10

// delayedOverhead is what a delayed job takes in memory besides its keys.
const delayedOverhead = 512

// delayed is a job that is to be done again.
type delayed struct {
	rules.Job
	// packed takes the place of Keys while the job is in a lane, at half the memory. A catch-up's first second_delete
	// is a million keys.
	packed []byte
	count  int
	// at is when the job is due or, in a replica's lane, when it arrived.
	at      time.Time
	through canal.Progress
	entry   *entry
	size    int
	// after, if set, is called once the job's sweeps are on record.
	after func()
}

// lane is a line of delayed jobs, with one goroutine that serves it.
type lane struct {
	wake chan struct{}

	mu   sync.Mutex
	jobs []delayed
	// bytes and sweeps count a job until it is finished.
	bytes, sweeps int
}

func newLane() *lane { return &lane{wake: make(chan struct{}, 1)} }

func (l *lane) push(job delayed) {
	if job.Targets != nil {
		job.packed, job.count, job.Job = target.Pack(nil, job.Targets), len(job.Targets), rules.Job{Sweeps: job.Sweeps}
	}
	job.size = len(job.packed) + (1+len(job.Sweeps))*delayedOverhead
	l.mu.Lock()
	defer l.mu.Unlock()
	l.jobs, l.bytes, l.sweeps = append(l.jobs, job), l.bytes+job.size, l.sweeps+len(job.Sweeps)
	pause.Wake(l.wake)
}

// next waits for a job, and takes it with those that follow within laneGrain.
func (l *lane) next(ctx context.Context) ([]delayed, error) {
	for {
		l.mu.Lock()
		waiting := len(l.jobs) > 0
		var first time.Time
		if waiting {
			first = l.jobs[0].at
		}
		l.mu.Unlock()
		if waiting {
			until := first.Add(laneGrain)
			if err := pause.For(ctx, time.Until(until)); err != nil {
				return nil, err
			}
			return l.takeUntil(until, maxGroupBytes), nil
		}
		select {
		case <-l.wake:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (l *lane) takeUntil(until time.Time, bytes int) []delayed {
	l.mu.Lock()
	defer l.mu.Unlock()
	count := slices.IndexFunc(l.jobs, func(job delayed) bool {
		full := bytes <= 0
		bytes -= job.size
		return full || job.at.After(until)
	})
	if count < 0 {
		count = len(l.jobs)
	}
	taken := slices.Clone(l.jobs[:count])
	clear(l.jobs[:count])
	l.jobs = l.jobs[count:]
	return taken
}

func (l *lane) finish(ledger *ledger, jobs []delayed) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, job := range jobs {
		l.bytes, l.sweeps = l.bytes-job.size, l.sweeps-len(job.Sweeps)
		ledger.release(job.entry)
	}
}

func (l *lane) size() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.bytes
}

func (l *lane) pendingSweeps() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.sweeps
}

// deleteAgain deletes the keys of delayed jobs in one go.
func (inv *Invalidator) deleteAgain(ctx context.Context, jobs []delayed) error {
	if err := awaitRoom(ctx, inv.backlog.size); err != nil {
		return err
	}
	count := 0
	for _, job := range jobs {
		count += job.count
	}
	keys := make([]target.Target, 0, count)
	var oldest *entry
	for _, job := range jobs {
		keys, oldest = target.Unpack(keys, job.packed), inv.ledger.keepOldest(oldest, inv.ledger.hold(job.entry))
	}
	inv.backlog.delete(ctx, Event{Kind: EventDeletedAgain, Keys: keys}, oldest)
	inv.ledger.release(oldest)
	return nil
}

// afterDelay arranges the second delete, and the sweeps, of a job that has been visible since job.at and whose
// keys were deleted no earlier than deletedAt.
func (inv *Invalidator) afterDelay(job delayed, deletedAt time.Time) {
	if job.at = job.at.Add(inv.SecondDelete); job.at.After(deletedAt) {
		job.entry = inv.ledger.hold(job.entry)
		inv.second.push(job)
		return
	}
	inv.recordSweeps(job)
}

func (inv *Invalidator) recordSweeps(job delayed) {
	inv.sweeper.request(job.Sweeps)
	if job.after != nil {
		job.after()
	}
}

func (inv *Invalidator) runSecondDeletes(ctx context.Context) {
	for {
		jobs, err := inv.second.next(ctx)
		if err != nil || inv.deleteAgain(ctx, jobs) != nil {
			return
		}
		for _, job := range jobs {
			inv.recordSweeps(job)
		}
		inv.second.finish(inv.ledger, jobs)
	}
}
