package strategies

import (
	"bytes"
	"context"
	"fmt"
	"time"
)

// leastStaleness is the age that the mark of a healthy, idle daemon reaches between two readings, with some room.
const leastStaleness = time.Second

// withinBound returns the findings' values, without those that MaxStaleness rules out.
func (e *Env) withinBound(found []Finding) [][]byte {
	values := make([][]byte, len(found))
	var why error
	for i, finding := range found {
		switch bound := e.options.MaxStaleness; {
		case finding.LagUnknown != nil:
			values[i], why = []byte(bypassMarker), finding.LagUnknown
		case finding.Lag > bound:
			values[i], why = []byte(bypassMarker), lagError{finding.Lag, bound}
		default:
			values[i] = finding.Value
		}
	}
	_ = e.report("staleness", why)
	return values
}

type lagError struct{ lag, bound time.Duration }

func (e lagError) Error() string {
	return fmt.Sprintf("the daemon is %s behind, and MaxStaleness is %s, so reads go to the database; fix: see its "+
		"/readyz, and keep MaxStaleness a second above its second_delete", e.lag.Round(time.Millisecond), e.bound)
}

// vouchFor reads again the keys whose claim returned someone else's contents. Those came with no proof, and Redis
// may have gone back in time since the look-up.
func (m *Miss) vouchFor(ctx context.Context, keys []string, stored [][]byte, placeholder []byte) {
	var lost []string
	var at []int
	for i, key := range keys {
		if !bytes.Equal(stored[i], placeholder) {
			lost, at = append(lost, key), append(at, i)
		}
	}
	if len(lost) == 0 {
		return
	}
	again, err := m.getMany(ctx, lost, m.tags)
	for j, i := range at {
		if stored[i] = again[j]; err != nil {
			stored[i] = []byte(bypassMarker)
		}
	}
}
