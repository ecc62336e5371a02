package retry

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/cachecanal/cachecanal/invalidator/target"
)

// A job is stuck while Redis does not take some of its keys. It stays where it is in the topic, and the consumer
// reads on. Only its offset and a few sample keys are kept in memory. The samples are tried again and again, and the
// job is read again once one of them fares differently.

const (
	// maxSpans bounds a partition's spans. Beyond it the two oldest become one, with the finished jobs between them.
	maxSpans = 16
	// maxRefusedSamples bounds a span's samples of refused keys. Its other samples are one for each master.
	maxRefusedSamples = 32
)

// span is a range of offsets that has stuck jobs. to is the offset after the last.
type span struct {
	from, to int64
	jobs     int64
	oldest   time.Time
	samples  map[cause]sample
}

// cause is shared by targets that are expected to fail and to recover together.
type cause struct {
	master  string
	refused bool
	// An ACL goes by command and key prefix, so these are set for a refusal.
	kind   target.Kind
	prefix string
}

type sample struct {
	target target.Target
	err    error
}

func causeOf(failure target.Failure, t target.Target) cause {
	if !failure.Refused {
		return cause{master: failure.Master}
	}
	// The prefix ends at the last colon before any digit, as in app:user:12:name.
	key := t.Key()
	if digit := strings.IndexAny(key, "0123456789"); digit >= 0 {
		key = key[:digit]
	}
	return cause{failure.Master, true, t.Kind, key[:strings.LastIndexByte(key, ':')+1]}
}

func (s *span) addSample(c cause, added sample) {
	if _, known := s.samples[c]; known || c.refused && len(s.samples) >= maxRefusedSamples {
		return
	}
	// Both share their memory with a whole job.
	c.prefix, added.target.Text = strings.Clone(c.prefix), strings.Clone(added.target.Text)
	s.samples[c] = added
}

// absorb extends s over a span that starts no earlier.
func (s *span) absorb(later span) {
	s.to, s.jobs = max(s.to, later.to), s.jobs+later.jobs
	for c, sample := range later.samples {
		s.addSample(c, sample)
	}
}

// update takes the failures of a try at the samples, and reports whether each sample failed for its old cause.
func (s *span) update(failures target.Failures) (unchanged bool) {
	for c, old := range s.samples {
		i := slices.IndexFunc(failures, func(f target.Failure) bool {
			return causeOf(f, old.target) == c && slices.Contains(f.Targets, old.target)
		})
		if i < 0 {
			return false
		}
		s.samples[c] = sample{old.target, failures[i].Err}
	}
	return true
}

// failedSpan returns the span of the messages that are jobs with a failed target. There must be one.
func failedSpan(messages []record, failures target.Failures) span {
	s, failed := span{samples: map[cause]sample{}}, map[target.Target]bool{}
	for _, failure := range failures {
		for _, t := range failure.Targets {
			failed[t] = true
			s.addSample(causeOf(failure, t), sample{t, failure.Err})
		}
	}
	for _, message := range messages {
		job, _ := decodeJob(message.Value) // What is no job has no targets.
		if !slices.ContainsFunc(job.Targets, func(t target.Target) bool { return failed[t] }) {
			continue
		}
		if s.jobs == 0 {
			s.from, s.oldest = message.Offset, job.Created
		}
		s.to, s.jobs = message.Offset+1, s.jobs+1
	}
	return s
}

// spans are in order, and do not touch.
type spans []span

func (all spans) with(added span) (merged spans) {
	all = append(all, added)
	slices.SortFunc(all, func(a, b span) int { return cmp.Compare(a.from, b.from) })
	for _, s := range all {
		if last := len(merged) - 1; last >= 0 && s.from <= merged[last].to {
			merged[last].absorb(s)
		} else {
			merged = append(merged, s)
		}
	}
	if len(merged) > maxSpans {
		merged[0].absorb(merged[1])
		merged = slices.Delete(merged, 1, 2)
	}
	return merged
}

func (all spans) samples() (targets []target.Target) {
	for _, s := range all {
		for _, sample := range s.samples {
			targets = append(targets, sample.target)
		}
	}
	slices.SortFunc(targets, target.Compare)
	return slices.Compact(targets)
}

func (all spans) err() error {
	var errs []error
	for _, s := range all {
		for c, sample := range s.samples {
			if c.refused {
				sample.err = fmt.Errorf("cannot delete %.100s: %w", sample.target, sample.err)
			}
			errs = append(errs, sample.err)
		}
	}
	return joinDistinct(errs...)
}
