package core_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/invalidator/core"
	"github.com/cachecanal/cachecanal/invalidator/rules"
)

func TestACheckpointCoversOnlyItsOwnRules(t *testing.T) {
	set := func(list ...rules.Rule) *rules.Set {
		var compiled []*rules.CompiledRule
		for _, rule := range list {
			one, err := rule.Compile()
			require.NoError(t, err)
			compiled = append(compiled, one)
		}
		return rules.NewSet(compiled...)
	}
	users := rules.Rule{Table: "shop.users", Keys: []string{"user:{id}"}}
	orders := rules.Rule{Table: "shop.orders", Keys: []string{"order:{id}"}}
	checkpoint := core.New(time.Now(), core.Config{Rules: set(users, orders)}, nil).Checkpoint()
	require.True(t, checkpoint.Covers(set(users, orders)))
	require.True(t, checkpoint.Covers(set(users)))
	require.False(t, checkpoint.Covers(set(users, rules.Rule{Table: "shop.items", Keys: []string{"item:{id}"}})))
	users.Columns = []string{"name"}
	require.False(t, checkpoint.Covers(set(users)))

	var none *core.Checkpoint
	require.False(t, none.Covers(set(orders)))
	require.False(t, none.Knows(set(orders).Templates[0]))
}
