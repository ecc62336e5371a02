// Package alloctest lets tests of the decoders count what they allocate.
package alloctest

import (
	"runtime/metrics"
	"testing"

	"github.com/stretchr/testify/require"
)

// BytesPerByte is what one byte of input may cost: deflate packs a thousand rows into it, and each is a change.
const BytesPerByte = 1 << 20

// RequireBounded fails if decoding allocates more than 12 MiB, and what the size of its input explains.
func RequireBounded(t *testing.T, size int, decode func()) {
	t.Helper()
	allocated := func() uint64 {
		sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
		metrics.Read(sample)
		return sample[0].Value.Uint64()
	}
	before := allocated()
	decode()
	require.Less(t, allocated()-before, uint64(12<<20+size*BytesPerByte))
}
