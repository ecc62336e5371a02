package canal

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestPointsCompareInLogOrder(t *testing.T) {
	inOrder := []Point{{"b.000009", 4}, {"b.000009", 1<<32 + 4}, {"b.000010", 4}, {"b.999999", 900}, {"b.1000000", 4}, {"b.1000001", 4}}
	for i, earlier := range inOrder {
		assert.Zero(t, earlier.Compare(inOrder[i]))
		for _, later := range inOrder[i+1:] {
			assert.Negative(t, earlier.Compare(later), "%v %v", earlier, later)
			assert.Positive(t, later.Compare(earlier), "%v %v", earlier, later)
		}
	}
}

func TestPatterns(t *testing.T) {
	for _, c := range []struct {
		pattern        string
		name           TableName
		foldCase, want bool
	}{
		{"shop.orders_*", TableName{Database: "shop", Table: "orders_12"}, false, true},
		{"shop.orders_?", TableName{Database: "shop", Table: "orders_12"}, false, false},
		{"Shop.Users", TableName{Database: "shop", Table: "users"}, false, false},
		{"Shop.Users", TableName{Database: "shop", Table: "users"}, true, true},
		{"`a.b`.`c``d`", TableName{Database: "a.b", Table: "c`d"}, false, true},
	} {
		pattern, err := ParsePattern(c.pattern)
		require.NoError(t, err)
		assert.Equal(t, c.want, pattern.Matches(c.name, c.foldCase), "%+v", c)
	}
	for _, bad := range []string{"", "users", "a.b.c", "shop.", "`shop.users"} {
		_, err := ParsePattern(bad)
		assert.ErrorContains(t, err, "fix: ", bad)
	}
}
