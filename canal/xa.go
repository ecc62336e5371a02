package canal

import (
	"fmt"
	"hash/crc32"
	"maps"

	"github.com/cachecanal/cachecanal/canal/internal/ddl"
	"github.com/cachecanal/cachecanal/canal/internal/wire"
)

// maxHeldBytes bounds the rows of all prepared XA transactions together. They are kept in memory and in the State.
// A transaction that does not fit becomes a doubt at its commit.
const maxHeldBytes = 8 << 20

// prepared is an XA transaction whose rows have been logged and are not visible yet.
type prepared struct {
	// Watches is a checksum of the watches that the changes were made for.
	Watches uint32   `json:"watches"`
	Changes []Change `json:"changes,omitempty"`
	Doubts  []Doubt  `json:"doubts,omitempty"`
	Size    int      `json:"size"`

	// notes are not stored, and hold only within their scope.
	notes []note
	scope *scope
}

func (r *reader) watchesChecksum() uint32 {
	if r.watchesSum == 0 {
		r.watchesSum = crc32.ChecksumIEEE(fmt.Appendf(nil, "%q", r.tracker.watches))
	}
	return r.watchesSum
}

func (r *reader) boundHeld() {
	held, total := r.txn.held, r.txn.held.size()
	for _, other := range r.prepared {
		total += other.Size
	}
	if total > maxHeldBytes {
		for _, change := range held.Changes {
			held.addDoubt(Doubt{change.Watch, CauseXA, "an XA transaction was too large to keep until its commit"})
		}
		*held = Batch{Doubts: held.Doubts}
		r.rows.noteGap(held, errUnlogged)
	}
}

func (r *reader) readXA(s ddl.Statement) error {
	verb, xid := s.XA()
	switch verb {
	case "START", "BEGIN":
		r.txn.open, r.txn.Explicit, r.txn.held = true, true, &Batch{}
	case "COMMIT":
		if err := r.release(xid, r.prepared[xid]); err != nil {
			return err
		}
		fallthrough
	case "ROLLBACK":
		r.prepared = maps.Clone(r.prepared)
		delete(r.prepared, xid)
		return r.commit()
	}
	return nil
}

func (r *reader) prepareXA(body []byte) error {
	xid, onePhase, err := wire.ParseXAPrepare(body)
	if err != nil || r.txn.held == nil {
		return wire.ErrMalformed
	}
	held := r.txn.held
	r.txn.held = nil
	transaction := &prepared{r.watchesChecksum(), held.Changes, held.Doubts, held.size(), held.notes, r.rows.scope}
	if onePhase {
		if err := r.release(xid, transaction); err != nil {
			return err
		}
	} else {
		next := map[string]*prepared{}
		maps.Copy(next, r.prepared)
		next[xid], r.prepared = transaction, next
	}
	return r.commit()
}

// release hands on the rows of an XA transaction that has committed.
func (r *reader) release(xid string, transaction *prepared) error {
	if transaction == nil || transaction.Watches != r.watchesChecksum() {
		transaction = &prepared{Doubts: []Doubt{{AllWatches, CauseXA, "an XA transaction committed whose rows were not read for these rules"}}}
	}
	return r.add(func(batch *Batch) error {
		noted := r.rows.releaseNotes(batch, transaction)
		for _, change := range transaction.Changes {
			change.Transaction = len(batch.Transactions) - 1
			batch.Changes = append(batch.Changes, change)
		}
		for _, doubt := range transaction.Doubts {
			batch.addDoubt(doubt)
		}
		batch.heldBytes += transaction.Size
		if noted || len(transaction.Changes)+len(transaction.Doubts) > 0 {
			batch.needs.xids = append(batch.needs.xids, xid)
		}
		return nil
	})
}
