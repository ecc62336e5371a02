package bloom

import (
	"strconv"
	"sync"
	"sync/atomic"
)

// Redis can go back in time and keep its replication ID, as behind a proxy. So the builder of an expiring filter
// counts its adds in each group's seal, and a seal with fewer than were acknowledged is not believed again.

// tally has, for each group of one generation, the count that Redis last acknowledged.
type tally [groups]atomic.Int64

// tallies are those of the generations that one handle has built, or is building.
type tallies struct {
	byLayout sync.Map // of *tally
	live     atomic.Pointer[layout]
	turn     sync.Mutex
}

// goLive forgets the tally of the generation that this one has replaced.
func (t *tallies) goLive(l *layout) { t.byLayout.Delete(t.live.Swap(l).String()) }

// takeTurn keeps tallied adds from overlapping, since one could then make up for the count that another lost.
func (t *tallies) takeTurn() (done func()) {
	for range t.byLayout.Range {
		t.turn.Lock()
		return t.turn.Unlock
	}
	return func() {}
}

// adds returns the calls of addScript on one generation.
func (f *Filter) adds(b *batch, s *seal, l *layout, word string) []call {
	calls := b.calls(s, l, word, nil)
	found, tallied := f.tallies.byLayout.Load(l.String())
	if !tallied {
		return calls
	}
	acknowledged := &found.(*tally)[s.group]
	for i := range calls {
		calls[i].args = append(calls[i].args, acknowledged.Load())
		calls[i].use = func(answer string) error {
			count, err := strconv.ParseInt(answer, 10, 64)
			acknowledged.Store(max(count, acknowledged.Load()))
			return err
		}
	}
	return calls
}
