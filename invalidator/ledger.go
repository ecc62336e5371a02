package invalidator

import (
	"context"
	"sync"
	"time"

	"github.com/cachecanal/cachecanal/canal"
)

// progress is a point up to which the log has been dealt with. The zero value is earlier than any other, and stands
// for a point that is not known.
type progress struct {
	// generation counts the rewinds, from one, and sequence the batches.
	generation, sequence uint64
	state                canal.State
	completeAsOf         time.Time
}

func earlier(a, b progress) progress {
	if b.generation < a.generation || b.generation == a.generation && b.sequence < a.sequence {
		return b
	}
	return a
}

// entry is one batch. Each part of its work that is still open has a hold on it.
type entry struct {
	progress
	holds int
}

// ledger lets the checkpoint pass a batch only when all its work, and that of every batch before it, is finished.
type ledger struct {
	mu       sync.Mutex
	finished progress
	entries  []*entry
	sequence uint64
	// compactAt is the number of entries at which those that no longer matter are dropped.
	compactAt int
	// stopStream ends the stream of this generation.
	stopStream context.CancelFunc
}

func newLedger(from canal.State) *ledger {
	return &ledger{finished: progress{generation: 1, state: from}, stopStream: func() {}}
}

// resume returns where a stream is to start, and a context that ends when it has to start again.
func (l *ledger) resume(ctx context.Context) (context.Context, progress) {
	l.mu.Lock()
	defer l.mu.Unlock()
	ctx, l.stopStream = context.WithCancel(ctx)
	return ctx, l.finished
}

// rewind forgets the open batches, and has the log read again from the position if that is behind them.
func (l *ledger) rewind(to canal.Position) {
	l.mu.Lock()
	defer l.mu.Unlock()
	state := l.finished.state
	if to.Compare(state.Position.Point) < 0 {
		state = state.Rewind(to)
	}
	l.finished, l.entries = progress{generation: l.finished.generation + 1, state: state}, nil
	l.stopStream()
}

// open adds a batch, with one hold. A batch from before a rewind gets an entry that counts for nothing.
func (l *ledger) open(generation uint64, batch *canal.Batch) *entry {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.sequence++
	e := &entry{progress{generation, l.sequence, batch.State, batch.CompleteAsOf}, 1}
	if generation == l.finished.generation {
		if len(l.entries) >= l.compactAt {
			l.compact()
		}
		l.entries = append(l.entries, e)
	}
	return e
}

// compact keeps only the last of several finished batches in a row, however long an earlier one stays open.
func (l *ledger) compact() {
	var kept []*entry
	for i, e := range l.entries {
		if e.holds > 0 || i == len(l.entries)-1 || l.entries[i+1].holds > 0 {
			kept = append(kept, e)
		}
	}
	l.entries, l.compactAt = kept, 2*len(kept)+64
}

// hold and release do nothing to a nil entry.
func (l *ledger) hold(e *entry) *entry {
	l.mu.Lock()
	defer l.mu.Unlock()
	if e != nil {
		e.holds++
	}
	return e
}

func (l *ledger) release(e *entry) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if e != nil {
		e.holds--
	}
	for len(l.entries) > 0 && l.entries[0].holds == 0 {
		l.finished, l.entries[0], l.entries = l.entries[0].progress, nil, l.entries[1:]
	}
}

// keepOldest releases whichever of two holds is not needed to stop the checkpoint, and returns the other.
func (l *ledger) keepOldest(a, b *entry) *entry {
	if a == nil || b != nil && (b.generation > a.generation || b.generation == a.generation && b.sequence < a.sequence) {
		a, b = b, a
	}
	l.release(b)
	return a
}

func (l *ledger) done() progress {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.finished
}

func (l *ledger) idle() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.entries) == 0
}
