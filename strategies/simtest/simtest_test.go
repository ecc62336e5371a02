package simtest_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/strategies"
	"github.com/cachecanal/cachecanal/strategies/simtest"
)

func TestMyStrategy(t *testing.T) {
	simtest.NeverStuck(t, deleteTwiceAfter(), simtest.Scenarios(t, "two-writers", "reader-during-write")...)
}

type recorder struct {
	testing.TB
	failures []string
}

func (r *recorder) Errorf(format string, args ...any) {
	r.failures = append(r.failures, fmt.Sprintf(format, args...))
}

func TestNeverStuckFailsWithATimeline(t *testing.T) {
	simtest.NeverStuck(t, strategies.Lease())
	r := &recorder{TB: t}
	simtest.NeverStuck(r, deleteTwiceAfter())
	require.Len(t, r.failures, 3)
	assert.Contains(t, r.failures[0], "delete-twice-after in slow-reader")
	assert.Contains(t, r.failures[1], "CRASH")
}
