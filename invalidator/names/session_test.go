package names

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/invalidator/rules"
)

func TestATableThatOverflowsDuringAScanIsNotBegunAgainUnderIt(t *testing.T) {
	overflowed := &table{scanning: true}
	overflowed.drop()
	s := &session{tables: map[*rules.Resolver]*table{nil: overflowed}}
	require.NoError(t, s.fill(t.Context()))
	require.Nil(t, overflowed.groupings)
}
