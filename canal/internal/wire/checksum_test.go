package wire

import (
	"hash/crc32"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestPaddingLeavesTheChecksumAsItIs(t *testing.T) {
	var c checksummer
	random := rand.NewChaCha8([32]byte{})
	for _, size := range rand.New(random).Perm(2 * len(c)) {
		event := make([]byte, size)
		_, _ = random.Read(event)
		require.Equal(t, crc32.ChecksumIEEE(event), c.sum(event), "%d bytes", size)
	}
}
