// Package faults runs the shipped core in virtual time, against models of MySQL, Redis, Kafka, the disk and readers
// that fail in every way, and checks it against what the models know to be true. docs/testing.md lists the checks
// and what they allow.
package faults

import (
	"fmt"
	"maps"
)

// Result is what came of one run, or of several.
type Result struct {
	Runs int
	// Faults counts those that struck, by kind. ReplyFaults is how many of them were to a single request or reply.
	Faults      map[string]int
	ReplyFaults int
	// Checks counts the times that each check had something to judge.
	Checks     map[Check]int
	Violations []*Violation
}

// Violation is a failed check. It ends its run.
type Violation struct {
	Seed   uint64
	Check  Check
	Detail string
	// daemon is the one whose script shows it.
	daemon int
}

func (v *Violation) Error() string { return fmt.Sprintf("seed %d: %s: %s", v.Seed, v.Check, v.Detail) }

// Run plays the run that the seed stands for, and adds it to the result.
func (r *Result) Run(seed uint64) {
	w := newWorld(seed, false)
	w.run()
	r.Runs++
	if r.Faults == nil {
		r.Faults, r.Checks = map[string]int{}, map[Check]int{}
	}
	for k, count := range w.plan.struck {
		r.Faults[k.name] += count
		if k.inject == nil {
			r.ReplyFaults += count
		}
	}
	for check, count := range w.checked {
		r.Checks[Check(check)] += count
	}
	if w.violation != nil {
		r.Violations = append(r.Violations, w.violation)
	}
}

// FaultCount adds up the faults of all kinds.
func (r *Result) FaultCount() (total int) {
	for count := range maps.Values(r.Faults) {
		total += count
	}
	return total
}

// Script plays a run again, and returns all that one daemon's cores were given and did, with the faults as comments.
// It is the daemon that failed a check, if one did.
func Script(seed uint64) string {
	w := newWorld(seed, true)
	w.run()
	if w.violation != nil {
		return w.daemons[w.violation.daemon].transcript.String()
	}
	return w.daemons[0].transcript.String()
}
