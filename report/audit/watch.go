package audit

import (
	"container/heap"
	"context"
	"slices"
	"time"
)

const (
	// firstPause is before the second look. Each later look comes when the mismatch is half as old again, which
	// makes 15 looks in 10 seconds: too many for a value that keeps changing to be caught the same each time.
	firstPause = 50 * time.Millisecond
	// fewestLooks is what a stuck key has had at least, when so many wait that the looks come late.
	fewestLooks = 3
	// maxWatchBytes bounds the mismatches that wait, and suspectBytes is what one takes besides its key.
	maxWatchBytes, suspectBytes = 32 << 20, 200
)

// Watch looks at mismatches again after growing pauses, until each has healed or is stuck.
type Watch struct {
	// Wait is how long a wrong value must stay to be stuck.
	Wait time.Duration
	// Excused, if set, reports whether a delete can still be on its way for a mismatch of this age.
	Excused func(age time.Duration) bool

	queue   suspects
	watched map[Location]bool
	bytes   int
}

type suspect struct {
	Location
	since, due time.Time
	looks      int
	// marks are those of the differences that have been there at every look.
	marks []uint64
}

type suspects []*suspect

func (s suspects) Len() int           { return len(s) }
func (s suspects) Less(i, j int) bool { return s[i].due.Before(s[j].due) }
func (s suspects) Swap(i, j int)      { s[i], s[j] = s[j], s[i] }
func (s *suspects) Push(x any)        { *s = append(*s, x.(*suspect)) }
func (s *suspects) Pop() any {
	last := (*s)[len(*s)-1]
	(*s)[len(*s)-1], *s = nil, (*s)[:len(*s)-1]
	return last
}

// Add takes the mismatches, and returns the other findings.
func (w *Watch) Add(findings []Finding) []Finding {
	now := time.Now()
	return slices.DeleteFunc(findings, func(f Finding) bool {
		if f.Verdict == Mismatch && !w.watched[f.Location] {
			s := &suspect{Location: f.Location, since: now, due: now.Add(min(firstPause, w.Wait/2)), looks: 1}
			for _, d := range f.Differences {
				s.marks = append(s.marks, d.mark)
			}
			if w.watched == nil {
				w.watched = map[Location]bool{}
			}
			w.watched[s.Location], w.bytes = true, w.bytes+suspectBytes+len(s.Key())
			heap.Push(&w.queue, s)
		}
		return f.Verdict == Mismatch
	})
}

// Len counts the mismatches that wait.
func (w *Watch) Len() int { return len(w.queue) }

// Full reports whether no more should be added for now.
func (w *Watch) Full() bool { return w.bytes >= maxWatchBytes }

// Next returns when the next look is due. There must be a mismatch.
func (w *Watch) Next() time.Time { return w.queue[0].due }

// Recheck looks at up to limit mismatches that are due, and returns those that are settled. After an error they
// all still wait.
func (w *Watch) Recheck(ctx context.Context, limit int, check func(context.Context, []Location) ([]Finding, error)) ([]Finding, error) {
	var due []*suspect
	var locations []Location
	now := time.Now()
	for len(due) < limit && w.Len() > 0 && !w.Next().After(now) {
		s := heap.Pop(&w.queue).(*suspect)
		due, locations = append(due, s), append(locations, s.Location)
	}
	if len(due) == 0 {
		return nil, nil
	}
	findings, err := check(ctx, locations)
	var settled []Finding
	for i, s := range due {
		if err != nil || !w.settle(s, &findings[i], now) {
			heap.Push(&w.queue, s)
			continue
		}
		delete(w.watched, s.Location)
		settled, w.bytes = append(settled, findings[i]), w.bytes-suspectBytes-len(s.Key())
	}
	return settled, err
}

// settle gives the finding its verdict, or the suspect its next look.
func (w *Watch) settle(s *suspect, f *Finding, now time.Time) bool {
	s.marks = slices.DeleteFunc(s.marks, func(mark uint64) bool {
		return !slices.ContainsFunc(f.Differences, func(d Difference) bool { return d.mark == mark })
	})
	s.looks++
	f.WrongFor = now.Sub(s.since)
	switch {
	case f.Verdict == Unverifiable, f.Verdict == Undecided:
		return true
	case len(s.marks) == 0:
		f.Verdict, f.Differences = Healed, nil
		return true
	case f.WrongFor >= w.Wait && s.looks >= fewestLooks && (w.Excused == nil || !w.Excused(f.WrongFor)):
		f.Verdict = Stuck
		return true
	}
	s.due = now.Add(min(max(f.WrongFor/2, firstPause), w.Wait))
	if last := s.since.Add(w.Wait); s.due.After(last) && (now.Before(last) || s.looks < fewestLooks) {
		s.due = last
	}
	return false
}
