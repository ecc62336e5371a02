package gtid

import (
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	serverA = "aaaaaaaa-0000-0000-0000-000000000000"
	serverB = "bbbbbbbb-0000-0000-0000-000000000000"
)

func TestMySQLGTIDsAddUp(t *testing.T) {
	set, err := Parse(false, serverA+":1-3")
	require.NoError(t, err)
	a, b := uuid.MustParse(serverA), uuid.MustParse(serverB)
	for _, id := range []ID{{Origin: a, Number: 4}, {Origin: a, Number: 5}, {Origin: b, Number: 6}, {Origin: a, Number: 8}} {
		set.Add(id)
	}
	assert.Equal(t, serverA+":1-6:8,"+serverB+":6", set.With(ID{Origin: a, Number: 6}))
	assert.Equal(t, serverA+":1-5:8,"+serverB+":6", set.String())
}

func TestMariaGTIDsKeepEachDomainsLast(t *testing.T) {
	set, err := Parse(true, "7-1-5, 0-1-9")
	require.NoError(t, err)
	set.Add(ID{Domain: 0, Server: 2, Number: 10})
	assert.Equal(t, "0-2-10,3-2-1,7-1-5", set.With(ID{Domain: 3, Server: 2, Number: 1}))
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
		assert.Equal(t, c.want, HasExecuted(c.mariaDB, c.executed, c.seen), "%+v", c)
	}
}
