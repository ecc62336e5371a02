package faults

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/invalidator/core/script"
)

func TestTheCoreSurvivesEveryKindOfFault(t *testing.T) {
	t.Parallel()
	var result Result
	for seed := range uint64(400) {
		result.Run(seed + 1)
		require.Empty(t, result.Violations, "for the script, run: make simulate SEED=%d FOR=0s", seed+1)
	}
	for _, k := range kinds {
		require.Positive(t, result.Faults[k.name], "this fault never struck: %s", k.name)
	}
	for check := range checkCount {
		require.Positive(t, result.Checks[check], "this check never applied: %s", check)
	}
}

func TestASeedReplaysExactlyAndPrintsAsAScript(t *testing.T) {
	t.Parallel()
	for seed := range uint64(12) {
		printed := Script(seed)
		require.Equal(t, printed, Script(seed), "seed %d", seed)
		replayed, err := script.Run(printed)
		require.NoError(t, err, "seed %d", seed)
		require.Equal(t, printed, replayed, "seed %d", seed)
	}
}
