package main

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOnlyASmallHeapIsGivenMoreRoom(t *testing.T) {
	for live, want := range map[uint64]int{0: 400, 2 << 20: 400, 16 << 20: 100, 32 << 20: 50, 1 << 30: 50} {
		require.Equal(t, want, gcPercent(live), "%d bytes", live)
	}
}
