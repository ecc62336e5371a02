package suggest_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/internal/suggest"
)

func TestOnlyANearNameIsSuggested(t *testing.T) {
	known := []string{"id", "name", "email_address", "created_at"}
	for typed, want := range map[string]string{"ID": "id", "anme": "name", "createdAt": "created_at", "email": "email_address"} {
		require.Equal(t, " (did you mean "+want+"?)", suggest.Clause(typed, known))
	}
	for _, typed := range []string{"phone", "paid", "", "no"} {
		require.Empty(t, suggest.Clause(typed, known), typed)
	}
	tables := []string{"shop.users"}
	require.Empty(t, suggest.Clause("shop.orders", tables))
	require.NotEmpty(t, suggest.Clause("shop.user", tables))
	require.NotEmpty(t, suggest.Clause("shopp.users", tables))
	require.Empty(t, suggest.Clause("email", []string{"id", "n", "name"}))
}
