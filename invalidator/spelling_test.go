package invalidator_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/invalidator"
	"github.com/cachecanal/cachecanal/invalidator/redisstore"
)

// shapesWith gives every placeholder of the rules this column's shape.
func shapesWith(rules *invalidator.Rules, column canal.Column) invalidator.Shapes {
	table := &canal.Table{Name: users.Name}
	for _, column.Name = range rules.List[0].KeyColumns {
		table.Columns = append(table.Columns, column)
	}
	return invalidator.Shapes{}.With(rules, &canal.Catalog{Tables: map[string]*canal.Table{users.Name.Quoted(): table}})
}

func expandWith(rules *invalidator.Rules, column canal.Column, values ...string) invalidator.Job {
	expander := invalidator.NewExpander(rules)
	expander.SetShapes(shapesWith(rules, column))
	return expander.Expand(&canal.Batch{Changes: []canal.Change{{Before: row(values...), After: row(values...)}}})
}

var (
	utf8Text   = canal.Column{Type: "varchar", Charset: "utf8mb4"}
	latin1Text = canal.Column{Type: "varchar", Charset: "latin1"}
	zerofill   = canal.Column{Type: "int", Zerofill: true, Width: 4}
)

func TestEachSpellingIsDeletedAndSwept(t *testing.T) {
	for _, c := range []struct {
		template string
		column   canal.Column
		value    string
		want     string
	}{
		{"k:{a|lower}", utf8Text, "Ann", "k:ann"},
		{"k:{a|lower}", utf8Text, "ÉVORA", "k:évora k:Évora"},
		{"k:{a|lower}", utf8Text, "İzmir", "k:izmir k:İzmir k:i\u0307zmir"},
		{"k:{a|lower}", utf8Text, "İΟΣ", "k:iοσ k:İΟΣ k:i\u0307ος k:i\u0307οσ"},
		{"k:{a|lower}", utf8Text, "ΑΣ-ΟΣ", "k:ασ-οσ k:ΑΣ-ΟΣ k:ας-ος k:ασ-ος"},
		{"k:{a|upper}", utf8Text, "éß", "k:Éß k:éß k:ÉSS"},
		{"k:{a|lower|hex}", utf8Text, "É", "k:c3a9 k:c389"},
		{"k:{a}", utf8Text, "é", "k:é"},
		{"k:{a}", latin1Text, "Ã©", "k:Ã© k:é"},
		{"k:{a}", latin1Text, "é€", "k:é€ k:\xe9\x80"},
		{"k:{a}", canal.Column{Type: "varchar", Charset: "gbk"}, "库", "k:库 k:\xbf\xe2"},
		{"k:{a}", zerofill, "42", "k:42 k:0042"},
		{"k:{a}", zerofill, "0", "k:0 k:0000"},
		{"k:{a}", zerofill, "12345", "k:12345"},
		{"k:{a|null:none}", zerofill, "NULL", "k:none"},
		{"k:{a}", zerofill, "NULL", ""},
		{"k:{a}:{a}", zerofill, "7", "k:7:7 k:7:0007 k:0007:7 k:0007:0007"},
		{"k:{a}", canal.Column{Type: "decimal", Zerofill: true, Capacity: 5, Scale: 2}, "000.50", "k:000.50 k:0.50"},
		{"k:{a}", canal.Column{Type: "year"}, "0", "k:0 k:0000"},
		{"k:{a|uuid}", utf8Text, "0A1B2C3D4E5F40718293A4B5C6D7E8F9", "k:0a1b2c3d-4e5f-4071-8293-a4b5c6d7e8f9"},
	} {
		rules := compile(t, invalidator.Rule{Keys: []string{c.template}})
		job := expandWith(rules, c.column, c.value)
		require.ElementsMatch(t, strings.Fields(c.want), job.Keys, "%s of %s", c.template, c.value)
		require.Empty(t, job.Sweeps)
		matcher := invalidator.NewMatcher(rules.Templates, shapesWith(rules, c.column))
		for _, key := range job.Keys {
			require.NotEmpty(t, matcher.Match(key), "a sweep of %s spares %q", c.template, key)
		}
	}
}

func TestFieldsAndTagsHaveSpellings(t *testing.T) {
	rules := compile(t, invalidator.Rule{Tags: []string{"t:{a}"}, HashFields: []invalidator.HashFieldRule{{Key: "h:{a}", Field: "f{b}"}}})
	require.ElementsMatch(t, []string{
		redisstore.Tag("t:1234"), redisstore.Field("h:1234", "f7"), redisstore.Field("h:1234", "f0007"),
	}, expandWith(rules, zerofill, "1234", "7").Keys)
	require.Contains(t, expandWith(rules, zerofill, "1", "1234").Keys, redisstore.Tag("t:0001"))
}

func TestTooManySpellingsSweep(t *testing.T) {
	rules := compile(t, invalidator.Rule{Keys: []string{"k" + strings.Repeat(":{a}", 40)}})
	job := expandWith(rules, zerofill, "7")
	require.Len(t, job.Keys, 1)
	require.Len(t, job.Sweeps, 1)
}

func TestASCIIKeysCostNoAllocationForSpellings(t *testing.T) {
	rules := compile(t, invalidator.Rule{Keys: []string{"k:{a|lower}"}})
	speller, ann := rules.Templates[0].Speller(shapesWith(rules, latin1Text)), row("Ann")
	require.Zero(t, testing.AllocsPerRun(10, func() { speller.Others(ann) }))
}
