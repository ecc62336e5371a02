package fresh

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/cachecanal/cachecanal/internal/mark"
)

// marks are what the daemons had written on one master at one moment.
type marks struct {
	pipeline string
	daemons  []daemon
	// now is that moment, in Unix milliseconds by the master's clock.
	now int64
}

type daemon struct {
	mark.Mark
	// lengths are those of the mark's prefixes, in order.
	lengths []int
}

// parseMarks leaves out the marks that it cannot read.
func parseMarks(pipeline, runID string, now int64, markTexts, stampTexts []string) marks {
	parsed := marks{pipeline: pipeline, now: now}
	stamps := make([]mark.Stamp, len(stampTexts))
	for i, text := range stampTexts {
		_ = json.Unmarshal([]byte(text), &stamps[i]) // One that cannot be read bears no mark out.
	}
	for _, text := range markTexts {
		var m mark.Mark
		if json.Unmarshal([]byte(text), &m) != nil || m.Version != mark.Version {
			continue
		}
		slices.Sort(m.Covers)
		lengths := map[int]bool{}
		for _, prefix := range slices.AppendSeq(slices.Clone(m.Covers), maps.Keys(m.Behind)) {
			lengths[len(prefix)] = true
		}
		// The times of a mark that came with a snapshot or by replication mean nothing here. A mark from the future
		// shows that the clock has been set back.
		if !strings.HasPrefix(m.Master, runID+"/") || m.WrittenAt > now || !stamped(m, stamps) {
			m.FreshAsOf = 0
		}
		parsed.daemons = append(parsed.daemons, daemon{m, slices.Sorted(maps.Keys(lengths))})
	}
	return parsed
}

// stamped is false for a mark that landed on a cache which had just gone back in time. The next stamp may be there
// ahead of its mark.
func stamped(m mark.Mark, stamps []mark.Stamp) bool {
	return m.Serial == 0 || slices.ContainsFunc(stamps, func(s mark.Stamp) bool {
		return (s.Serial == m.Serial || s.Follows == m.Serial) && s.Linked(stamps)
	})
}

// lag is that of the freshest daemon among those with the most specific rule for name. Any one daemon's deletes are
// enough, but only if it has the rule: while a new one is rolled out, the others know nothing of its keys.
func (m marks) lag(name string) (time.Duration, error) {
	longest, freshest := 0, int64(0)
	for i := range m.daemons {
		switch length, freshAsOf := m.daemons[i].about(name); {
		case length > longest:
			longest, freshest = length, freshAsOf
		case length == longest:
			freshest = max(freshest, freshAsOf)
		}
	}
	switch {
	case len(m.daemons) == 0:
		return 0, fmt.Errorf("no daemon named %q has left a mark on this Redis; fix: start `cachecanal run` "+
			"on it, with that name in its configuration", m.pipeline)
	case longest == 0:
		return 0, fmt.Errorf("the daemon %q has no rule for %q; fix: add one to its configuration", m.pipeline, name)
	case freshest == 0:
		return 0, fmt.Errorf("the daemon %q is down, catching up or sweeping; fix: see its /readyz", m.pipeline)
	}
	return time.Duration(m.now-freshest) * time.Millisecond, nil
}

// about returns the length of the longest of the daemon's prefixes that name has, and how fresh such a key is.
// It looks up each start of name, since there can be thousands of rules.
func (d *daemon) about(name string) (length int, freshAsOf int64) {
	freshAsOf = d.FreshAsOf
	for _, n := range d.lengths {
		if n > len(name) {
			break
		}
		if _, covered := slices.BinarySearch(d.Covers, name[:n]); covered {
			length = n
		}
		if earlier, behind := d.Behind[name[:n]]; behind {
			freshAsOf = min(freshAsOf, earlier)
		}
	}
	return length, freshAsOf
}
