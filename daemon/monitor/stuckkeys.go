package monitor

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/cachecanal/cachecanal/report/audit"
)

const maxStuckKeys = 1000

// stuckKey is a key that is still stuck, as far as the audit knows.
type stuckKey struct {
	audit.Location
	Table  string
	Fields []string
	// Since is when it was found stuck, and Checked when it was last seen to be wrong.
	Since, Checked time.Time
	HasTTL         bool
	// revisited is when it last had its turn, which may have left it undecided.
	revisited time.Time
}

// remember reports whether the key is news.
func (a *continuousAudit) remember(f audit.Finding) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	_, known := a.stuck[f.Location]
	if !known && len(a.stuck) < maxStuckKeys {
		a.stuck[f.Location] = stuckKey{f.Location, f.Template.Rule.Name, f.Fields(), time.Now(), time.Now(), f.TTL >= 0, time.Now()}
	}
	return !known
}

func (a *continuousAudit) drop(findings []audit.Finding, isOver func(audit.Finding) bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, f := range findings {
		if isOver(f) {
			delete(a.stuck, f.Location)
		}
	}
}

func (a *continuousAudit) forget() {
	a.mu.Lock()
	defer a.mu.Unlock()
	clear(a.stuck)
	a.trouble.Set(nil)
}

// confirm brings the list up to date with another look at some keys. It returns how many are off it now.
func (a *continuousAudit) confirm(findings []audit.Finding) (over int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, f := range findings {
		key, listed := a.stuck[f.Location]
		key.revisited = time.Now()
		switch {
		case !listed:
		case f.Verdict == audit.Undecided:
			a.stuck[f.Location] = key
		case f.Verdict == audit.Mismatch:
			key.Fields, key.Checked, key.HasTTL = f.Fields(), time.Now(), f.TTL >= 0
			a.stuck[f.Location] = key
		default:
			delete(a.stuck, f.Location)
			over++
		}
	}
	return over
}

// revisitStuck finds out whether the stuck keys that have waited longest have expired or been deleted. While most
// have, as after a repair or a sweep, it goes on, so that the list does not outlast them by minutes.
func (a *continuousAudit) revisitStuck(ctx context.Context, check func(context.Context, []audit.Location) ([]audit.Finding, error), count int) error {
	keys, _ := a.stuckKeys()
	slices.SortFunc(keys, func(a, b stuckKey) int { return a.revisited.Compare(b.revisited) })
	for ; len(keys) > 0; count *= 2 {
		var locations []audit.Location
		for _, key := range keys[:min(len(keys), count, audit.BatchSize)] {
			locations = append(locations, key.Location)
		}
		findings, err := check(ctx, locations)
		over := a.confirm(findings)
		a.putOff(findings)
		if err != nil || 2*over <= len(locations) {
			return err
		}
		keys = keys[len(locations):]
	}
	return nil
}

// stuckKeys returns the oldest first, so that a new one does not push the others down the page, and when the audit
// last worked.
func (a *continuousAudit) stuckKeys() (_ []stuckKey, worked time.Time) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.SortedFunc(maps.Values(a.stuck), func(a, b stuckKey) int {
		return cmp.Or(a.Since.Compare(b.Since), cmp.Compare(a.Key(), b.Key()), cmp.Compare(a.Shard, b.Shard))
	}), a.worked
}
