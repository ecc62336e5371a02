package strategies

import (
	"math"

	"github.com/maypok86/otter/v2"
)

// entryOverhead is about the memory of an entry besides its key and value.
const entryOverhead = 256

// weighted is otter's cache. A field of otter's own type would make each package that imports this one, however
// indirectly, compile all of otter's generic code again.
type weighted[V any] interface {
	GetIfPresent(key string) (V, bool)
	SetIfAbsent(key string, value V) (V, bool)
	Compute(key string, change func(old V, found bool) (V, otter.ComputeOp)) (V, bool)
	Invalidate(key string) (V, bool)
	InvalidateAll()
}

// newWeighted returns a cache in the process, of about this many bytes.
func newWeighted[V any](e *Env, bytes int, size func(string, V) int) weighted[V] {
	options := &otter.Options[string, V]{
		MaximumWeight: uint64(bytes),
		Weigher: func(key string, value V) uint32 {
			return uint32(min(int64(size(key, value))+entryOverhead, math.MaxUint32))
		},
	}
	if e.Runtime != Runtime(systemRuntime{}) {
		options.Executor = func(tidy func()) { tidy() } // The simulator must see every goroutine.
	}
	return otter.Must(options)
}
