package query

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/canal"
)

func onOrders(t *testing.T, text string) (*Condition, []string) {
	t.Helper()
	where, err := ParseWhere(text)
	require.NoError(t, err)
	condition, notes, err := where.On(shop.Tables["`shop`.`orders`"])
	require.NoError(t, err)
	return condition, notes
}

func rowOf(texts ...string) (row canal.Row) {
	for _, text := range texts {
		switch text {
		case "NULL":
			row = append(row, canal.Value{State: canal.Null})
		case "UNKNOWN":
			row = append(row, canal.Value{State: canal.Unknown})
		default:
			row = append(row, canal.Value{State: canal.Known, Text: []byte(text)})
		}
	}
	return row
}

func TestFails(t *testing.T) {
	for _, c := range []struct {
		where       string
		fail, other []string
	}{
		{"state <> 'views'", []string{"views", "VIEWS", "NULL"}, []string{"price", "views ", "viéws", "UNKNOWN"}},
		{"state = 'paid'", []string{"draft", "pai", "dräft", "NULL"}, []string{"Paid", "paid ", "páid", "pa\x00id", "UNKNOWN"}},
		{"state NOT IN ('a', 'b')", []string{"a", "B"}, []string{"c"}},
		{`state NOT LIKE '\_edit%'`, []string{"_edit_lock", "_EDIT"}, []string{"credit", "_édit"}},
		{"seller_id IS NULL", []string{"0"}, []string{"NULL", "UNKNOWN"}},
		{"NOT seller_id <=> 5", []string{"5"}, []string{"NULL", "6"}},
		{"seller_id NOT IN (1, NULL)", []string{"1", "2"}, []string{"UNKNOWN"}},
		{"total BETWEEN '-1.5' AND '10'", []string{"-1.51", "10.01", "100.00"}, []string{"-1.50", "0.00", "9.99", "10.00"}},
		{"placed >= '2020-01-05'", []string{"2020-01-03 00:00:00"}, []string{"2020-01-04 00:00:00", "2021-01-01 00:00:00"}},
	} {
		condition, notes := onOrders(t, c.where)
		assert.Empty(t, notes, c.where)
		for _, value := range slices.Concat(c.fail, c.other) {
			row, fails := rowOf(value), false
			assert.Zero(t, testing.AllocsPerRun(10, func() { fails = condition.Fails(row) }), c.where)
			assert.Equal(t, slices.Contains(c.fail, value), fails, "%s on %q", c.where, value)
		}
	}

	condition, _ := onOrders(t, "user_id = seller_id OR state = 'paid' AND total > 0")
	assert.Equal(t, []string{"user_id", "seller_id", "state", "total"}, condition.Columns)
	assert.True(t, condition.Fails(rowOf("1", "2", "UNKNOWN", "0.00")))
	assert.False(t, condition.Fails(rowOf("1", "UNKNOWN", "draft", "0.00")))
}

func TestWhatOnlyTheServerCanJudge(t *testing.T) {
	condition, notes := onOrders(t, "1 = 1 AND user_id > 0 AND LENGTH(note) > 3 AND (rate > 1 OR state = 'paid')")
	assert.Equal(t, "user_id > 0", condition.String())
	require.Len(t, notes, 2)
	assert.Equal(t, `only the server can judge "LENGTH(note) > 3" in where, so every row of shop.orders is taken to pass that part`, notes[0])

	for _, text := range []string{"state > 'a'", "state = 0", "placed > NOW()", "state = 'a' COLLATE utf8mb4_bin", "user_id = '1x'"} {
		condition, notes = onOrders(t, text)
		assert.Nil(t, condition, text)
		assert.Len(t, notes, 1, text)
	}
}

func TestBadWhere(t *testing.T) {
	for text, want := range map[string]string{
		"":                             "cannot be parsed",
		"id = {id}":                    "placeholder {id}",
		"id IN (SELECT id FROM items)": "use a query rule",
		"id = 1 LIMIT 1":               "more than a condition",
		"id = 1 UNION SELECT 1":        "more than a condition",
		"score(id) > 1":                "stored function",
		"staet = 'paid'":               "did you mean state?",
		"users.id = 1":                 "no table there goes by users",
		"1 = 0":                        "never true",
	} {
		where, err := ParseWhere(text)
		if err == nil {
			_, _, err = where.On(shop.Tables["`shop`.`orders`"])
		}
		assert.ErrorContains(t, err, want, text)
	}
}
