package retry

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/cachecanal/cachecanal/internal/trouble"
)

// wholeGroup stands for a partition in trouble that concerns them all.
const wholeGroup = -1

// troubles is one logged condition that lasts while any partition has it.
type troubles struct {
	*trouble.Log
	mu          sync.Mutex
	byPartition map[int]error
}

func newTroubles(log *trouble.Log) *troubles {
	return &troubles{Log: log, byPartition: map[int]error{}}
}

func (t *troubles) set(partition int, err error) {
	t.change(func() { t.byPartition[partition] = err })
}

// keepOnly drops the trouble of the partitions that are no longer this member's, and the group's.
func (t *troubles) keepOnly(partitions []int) {
	t.change(func() {
		maps.DeleteFunc(t.byPartition, func(id int, _ error) bool { return !slices.Contains(partitions, id) })
	})
}

func (t *troubles) change(edit func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	edit()
	t.Set(joinDistinct(slices.Collect(maps.Values(t.byPartition))...))
}

// joinDistinct returns the errors' lines in a fixed order, or nil. Of those that have the same fix, it keeps one.
func joinDistinct(errs ...error) error {
	joined := errors.Join(errs...)
	if joined == nil {
		return nil
	}
	seen := map[string]bool{}
	lines := slices.DeleteFunc(slices.Sorted(strings.SplitSeq(joined.Error(), "\n")), func(line string) bool {
		_, fix, _ := strings.Cut(line, "; fix: ")
		repeated := seen[cmp.Or(fix, line)]
		seen[cmp.Or(fix, line)] = true
		return repeated
	})
	return errors.New(strings.Join(lines, "\n"))
}
