package sweep

import (
	"cmp"
	"context"
	"slices"

	"github.com/cachecanal/cachecanal/invalidator/redisstore"
	"github.com/cachecanal/cachecanal/invalidator/target"
)

// maxListed bounds the keys that a dry run remembers so as not to list them twice.
const maxListed = 100_000

// takenKey is a key that a template's sweep has to delete.
type takenKey struct {
	target.Target
	by *templateSweep
}

// take deletes keys that were found on one master, and tells OnStep. It returns OnStep's error. A key that cannot be
// deleted fails its own template on that master.
func (w *walk) take(ctx context.Context, master string, scanned int, keys []takenKey) error {
	slices.SortFunc(keys, func(a, b takenKey) int { return target.Compare(a.Target, b.Target) })
	var taken []target.Target
	for chunk := range slices.Chunk(keys, redisstore.ScanStep) {
		targets := make([]target.Target, len(chunk))
		for i, key := range chunk {
			targets[i] = key.Target
		}
		targets = slices.Compact(targets)
		if !w.DryRun {
			targets = withoutFailed(targets, chunk, master, w.delete(ctx, master, targets))
		}
		taken = append(taken, targets...)
	}
	return w.tell(scanned, slices.Compact(taken))
}

func (w *walk) delete(ctx context.Context, master string, targets []target.Target) target.Failures {
	w.redisTime.start()
	defer w.redisTime.stop()
	if err := w.deletePace.WaitN(ctx, len(targets)); err != nil {
		return target.Failures{{Targets: targets, Err: err}}
	}
	// In a ring, a copy on another shard is that shard's scan's to find.
	failures, _ := w.Cache.DeleteWith(ctx, targets, redisstore.DeleteOptions{SkipDown: true, Shard: master})
	return failures
}

// withoutFailed returns the targets that were deleted, and fails the templates of the other keys.
func withoutFailed(targets []target.Target, keys []takenKey, master string, failures target.Failures) []target.Target {
	if len(failures) == 0 {
		return targets
	}
	reasons := map[target.Target]error{}
	// A failure that is none of the targets is a key that one of the tags listed.
	var ofMember error
	for _, failure := range failures {
		for _, failed := range failure.Targets {
			reasons[failed] = failure.Err
			if _, own := slices.BinarySearchFunc(targets, failed, target.Compare); !own {
				ofMember = failure.Err
			}
		}
	}
	for _, key := range keys {
		if key.Kind == target.TagSet && reasons[key.Target] == nil {
			reasons[key.Target] = ofMember
		}
		if err := reasons[key.Target]; err != nil {
			key.by.fail(master, err)
		}
	}
	return slices.DeleteFunc(slices.Clone(targets), func(t target.Target) bool { return reasons[t] != nil })
}

func (w *walk) tell(scanned int, taken []target.Target) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.DryRun {
		taken = slices.DeleteFunc(taken, func(t target.Target) bool { return w.listed[t] })
		for _, t := range taken[:min(len(taken), maxListed-len(w.listed))] {
			w.listed[t] = true
		}
	}
	if w.OnStep != nil {
		w.ended = cmp.Or(w.ended, w.OnStep(scanned, taken))
	}
	return w.ended
}
