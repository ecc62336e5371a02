package mark

import (
	"errors"
	"strconv"
)

// ErrUnsettled says that a cluster's masters and its slots do not agree, as while one is added or removed.
var ErrUnsettled = errors.New("the cluster's slots are not settled")

// tagsForEverySlot is how many numbers it takes to hash to each of a cluster's 16,384 slots.
const tagsForEverySlot = 110_000

// FindTags gives visit each master of a cluster with its hash tag for [Key], the smallest tag first, until visit
// returns true. masterOf routes a key. If the masters run out first, the error is [ErrUnsettled].
func FindTags[M comparable](masterOf func(key string) (M, error), visit func(master M, tag string) (done bool)) error {
	seen := map[M]bool{}
	for number := range tagsForEverySlot {
		tag := strconv.Itoa(number)
		master, err := masterOf(tag)
		if err != nil {
			return err
		}
		if !seen[master] && visit(master, tag) {
			return nil
		}
		seen[master] = true
	}
	return ErrUnsettled
}
