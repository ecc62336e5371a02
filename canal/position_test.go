package canal

import (
	"testing"

	"github.com/google/uuid"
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

const (
	serverA = "aaaaaaaa-0000-0000-0000-000000000000"
	serverB = "bbbbbbbb-0000-0000-0000-000000000000"
)

func TestMySQLGTIDsAddUp(t *testing.T) {
	set, err := parseGTIDSet(false, serverA+":1-3")
	require.NoError(t, err)
	a, b := uuid.MustParse(serverA), uuid.MustParse(serverB)
	for _, id := range []gtid{{origin: a, number: 4}, {origin: a, number: 5}, {origin: b, number: 6}, {origin: a, number: 8}} {
		set.add(id)
	}
	assert.Equal(t, serverA+":1-6:8,"+serverB+":6", set.with(gtid{origin: a, number: 6}))
	assert.Equal(t, serverA+":1-5:8,"+serverB+":6", set.String())
}

func TestMariaGTIDsKeepEachDomainsLast(t *testing.T) {
	set, err := parseGTIDSet(true, "7-1-5, 0-1-9")
	require.NoError(t, err)
	set.add(gtid{domain: 0, server: 2, number: 10})
	assert.Equal(t, "0-2-10,3-2-1,7-1-5", set.with(gtid{domain: 3, server: 2, number: 1}))
	assert.Equal(t, "0-2-10,7-1-5", set.String())
}

func TestHasExecuted(t *testing.T) {
	for _, c := range []struct {
		mariaDB        bool
		executed, seen string
		want           bool
	}{
		{false, serverA + ":1-9,\n" + serverB + ":1", serverA + ":1-9", true},
		{false, serverA + ":1-4:6-9", serverA + ":1-9", false},
		{false, serverA + ":1-9:admin:1-2", serverA + ":1-9:admin:1", true},
		{false, serverA + ":1-9", serverA + ":1-9:admin:1", false},
		{false, serverA + ":1-9", "0-1-9", false},
		{true, "0-1-9,0-2-12", "0-1-9", true},
		{true, "0-1-8,0-2-12", "0-1-9", false},
		{true, "0-1-9", "0-1-9,1-1-1", false},
		{true, "", "0-1-9", false},
	} {
		assert.Equal(t, c.want, hasExecuted(c.mariaDB, c.executed, c.seen), "%+v", c)
	}
}

func TestPatterns(t *testing.T) {
	for _, c := range []struct {
		pattern        string
		name           TableName
		foldCase, want bool
	}{
		{"shop.orders_*", TableName{"shop", "orders_12"}, false, true},
		{"shop.orders_?", TableName{"shop", "orders_12"}, false, false},
		{"Shop.Users", TableName{"shop", "users"}, false, false},
		{"Shop.Users", TableName{"shop", "users"}, true, true},
		{"`a.b`.`c``d`", TableName{"a.b", "c`d"}, false, true},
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
