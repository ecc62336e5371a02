package target

import (
	"errors"
	"slices"
)

// Failure is some targets that are not known to be deleted, for one reason.
type Failure struct {
	Targets []Target
	// Master is the address of the server that failed, or empty for the cache as a whole.
	Master string
	// Refused is set if the server is up and forbids these targets, as an ACL does.
	Refused bool
	Err     error
}

// Failures are those of one attempt. In a ring, a target can fail on several masters.
type Failures []Failure

// Targets returns each failed target once.
func (f Failures) Targets() (targets []Target) {
	if len(f) == 1 {
		return f[0].Targets
	}
	for _, failure := range f {
		targets = append(targets, failure.Targets...)
	}
	slices.SortFunc(targets, Compare)
	return slices.Compact(targets)
}

// Err joins the distinct reasons. It is nil if nothing failed.
func (f Failures) Err() error {
	var reasons []error
	for _, failure := range f {
		if !slices.ContainsFunc(reasons, func(have error) bool { return have.Error() == failure.Err.Error() }) {
			reasons = append(reasons, failure.Err)
		}
	}
	return errors.Join(reasons...)
}
