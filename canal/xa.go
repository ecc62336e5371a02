package canal

import (
	"fmt"
	"hash/crc32"
	"maps"
	"strings"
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
	}
}

// readXA handles a statement from past its first word.
func (r *reader) readXA(p *parser) error {
	verb := p.next()
	// Both servers write the XID as X'gtrid',X'bqual',format.
	var parts []string
	for _, part := range p.split() {
		part.accept("X")
		parts = append(parts, strings.ToLower(part.next().text))
	}
	xid := strings.Join(parts, ",")
	switch {
	case verb.is("START", "BEGIN"):
		r.txn.open, r.txn.explicit, r.txn.held = true, true, &Batch{}
	case verb.is("COMMIT"):
		if err := r.release(xid, r.prepared[xid]); err != nil {
			return err
		}
		fallthrough
	case verb.is("ROLLBACK"):
		r.prepared = maps.Clone(r.prepared)
		delete(r.prepared, xid)
		return r.commit()
	}
	return nil
}

func (r *reader) prepareXA(body []byte) error {
	c := cursor{data: body}
	onePhase, format, gtridSize, bqualSize := c.uint(1) != 0, c.uint(4), c.uint(4), c.uint(4)
	xid := fmt.Sprintf("%x,%x,%d", c.bytes(gtridSize), c.bytes(bqualSize), format)
	if c.short || r.txn.held == nil {
		return errMalformed
	}
	held := r.txn.held
	r.txn.held = nil
	transaction := &prepared{r.watchesChecksum(), held.Changes, held.Doubts, held.size()}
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
		for _, change := range transaction.Changes {
			change.Transaction = len(batch.Transactions) - 1
			batch.Changes = append(batch.Changes, change)
		}
		for _, doubt := range transaction.Doubts {
			batch.addDoubt(doubt)
		}
		batch.heldBytes += transaction.Size
		if len(transaction.Changes)+len(transaction.Doubts) > 0 {
			batch.needs.xids = append(batch.needs.xids, xid)
		}
		return nil
	})
}
