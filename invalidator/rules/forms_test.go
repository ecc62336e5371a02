package rules_test

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/internal/mark"
	"github.com/cachecanal/cachecanal/invalidator/rules"
)

// formOf returns what tells whether the one form of a template has a key, when each placeholder has this column.
func formOf(t *testing.T, set *rules.Set, column canal.Column) func(key string) bool {
	table := &canal.Table{Name: users.Name}
	for _, column.Name = range set.List[0].KeyColumns {
		table.Columns = append(table.Columns, column)
	}
	forms := set.Forms(&canal.Catalog{Tables: map[string]*canal.Table{users.Name.Quoted(): table}})
	require.Len(t, forms, 1)
	rest, except := regexp.MustCompile(`(?s)^(?:`+forms[0].Rest+`)$`), regexp.MustCompile(`(?s)^(?:`+strings.Join(forms[0].Except, "|")+`)$`)
	return func(key string) bool {
		key, ok := strings.CutPrefix(key, forms[0].Prefix)
		return ok && strings.Contains(key, forms[0].Clue) && rest.MatchString(mark.Widen(key)) &&
			(forms[0].Except == nil || !except.MatchString(mark.Widen(key)))
	}
}

const someUUID = "0e3b7a52-91c4-4d6f-8a10-5b2c7d9e0f13"

// formCases have values whose every spelling a form must have, and texts after the prefix that it must not, with a
// bar between them.
var formCases = []struct {
	template       string
	column         canal.Column
	values, others string
}{
	{"k:{a}", canal.Column{Type: "bigint"}, "0|7|-12|18446744073709551615", "|1:cart|007|-0|+1|1.0|1 |1\n|abc"},
	{"k:{a}:x:{b}", canal.Column{Type: "int"}, "7", "7:x:|7:x:7:y|7:y:7|7:x:07"},
	{"k:{a|null:none}", canal.Column{Type: "int"}, "7", "None|none7|"},
	{"k:{a}", zerofill, "0|42|123456", "042|00042|-1"},
	{"k:{a}", canal.Column{Type: "year"}, "2024|0", "24|02024"},
	{"k:{a}", canal.Column{Type: "decimal", Scale: 2}, "0.00|1.50|-0.05|-12.00", "1.5|1.500|01.50|1|-0.00|.50"},
	{"k:{a}", canal.Column{Type: "decimal", Scale: 1, Capacity: 4, Zerofill: true}, "001.5|000.0", "01.5|001.50"},
	{"k:{a}", canal.Column{Type: "date"}, "2024-02-29|2000-02-29|1999-12-31|0000-00-00", "2024-2-9|20240209|2023-02-29|2024-13-01|2024-02-09 00:00:00"},
	{"k:{a}", canal.Column{Type: "datetime", Scale: 3}, "2024-02-09 23:59:59.100", "2024-02-09 23:59:59|2024-02-09 23:59:59.1|2024-02-09T23:59:59.100"},
	{"k:{a}", canal.Column{Type: "time"}, "00:00:00|-00:00:01|101:02:03", "1:02:03|-00:00:00|001:02:03|01:02:03.0|900:00:00"},
	{"k:{a}", canal.Column{Type: "enum", Labels: []string{"Pro", "a:b", "é+"}}, "Pro|a:b|é+|", "pro|gold|1|Pro |éé"},
	{"k:{a|lower}", canal.Column{Type: "enum", Labels: []string{"Pro", "É"}}, "Pro|É", "Pro|e"},
	{"k:{a|md5}", canal.Column{Type: "enum", Labels: []string{"Pro"}}, "Pro", "Pro|" + strings.Repeat("0", 32)},
	{"k:{a|upper}", canal.Column{Type: "set", Labels: []string{"a", "b", "c"}}, "|a|c|a,c|a,b,c", "a|C,A|A,A|A,|,B|D"},
	{"k:{a}", canal.Column{Type: "uuid"}, someUUID, strings.ToUpper(someUUID) + "|" + strings.ReplaceAll(someUUID, "-", "")},
	{"k:{a|upper}", canal.Column{Type: "uuid"}, someUUID, someUUID},
	{"k:{a}", canal.Column{Type: "inet4"}, "10.0.0.255", "10.0.0.256|010.0.0.1|::1"},
	{"k:{a}", canal.Column{Type: "inet6"}, "::|::1|2001:db8::5|1:2:3:4:5:6:7:8|1::|::ffff:1.2.3.4", "2001:DB8::5|2001:0db8::5|2001:db8:0::5|::ffff:102:304|1::2::3"},
	{"k:{a}", utf8Text, "|ann|Ann Lee|José|李|😀|a\nb", "a:b|ann |\xff|\xed\xa0\x80"},
	{"k_{a}", utf8Text, "a:b", "ann_lee"},
	{"ké:{a|any}:é", utf8Text, "a:b", "a|a:é:x"},
	{"k:{a|lower}", utf8Text, "JOSE|ÉVORA|İzmir|ΟΣ", "JOSE|Jose|a:b"},
	{"k:{a|upper}", latin1Text, "straße|é", "STRAßeE|a"},
	{"k:{a|lower|hex}", utf8Text, "A:b|É", "41|6|6A|ff"},
	{"k:{a|lower|sha1|upper}", utf8Text, "Ann", strings.Repeat("a", 40) + "|" + strings.Repeat("A", 32)},
	{"k:{a|hex}", canal.Column{Type: "int"}, "-10", "3030|10"},
	{"k:{a|uuid}", canal.Column{Type: "char", Charset: "ascii"}, strings.ReplaceAll(someUUID, "-", ""), strings.ToUpper(someUUID)},
	{"k:{a|hex}", canal.Column{Type: "binary", Length: 2}, "\x00\xff|a:", "00|00FF|00ff00"},
	{"k:{a}", canal.Column{Type: "binary", Length: 3}, "é\n|abc|\xff:a|\x00:a", "ab|abcd|éé|a:b|é:"},
}

func TestAFormHasTheKeysThatARuleNames(t *testing.T) {
	for _, c := range formCases {
		t.Run(c.template+" of "+c.column.Type, func(t *testing.T) {
			set := compile(t, rules.Rule{Keys: []string{c.template}})
			has := formOf(t, set, c.column)
			var named []string
			for value := range strings.SplitSeq(c.values, "|") {
				for _, key := range expandWith(set, c.column, value, value).Targets {
					named = append(named, key.Text)
				}
			}
			for _, key := range named {
				assert.True(t, has(key), "%q", key)
			}
			for rest := range strings.SplitSeq(c.others, "|") {
				assert.False(t, has(set.Templates[0].Prefix+rest), "%q", rest)
			}

			// A sweep is sure of every key that it has.
			matcher := rules.NewMatcher(set.Templates, shapesWith(set, c.column))
			random := rand.New(rand.NewPCG(1, 1))
			for range 2000 {
				key := []byte(named[random.IntN(len(named))])
				const edits = "019afAZ:-_., \x00\xc3\xa9\xff"
				at := random.IntN(len(key) + 1)
				key = slices.Replace(key, at, min(at+random.IntN(2), len(key)), []byte{edits[random.IntN(len(edits))]}[:random.IntN(2)]...)
				if has(string(key)) {
					require.True(t, slices.ContainsFunc(matcher.Match(string(key)), func(m rules.Match) bool { return !m.Doubtful }), "%q", key)
				}
			}
		})
	}
}

func BenchmarkForms(b *testing.B) {
	rule := rules.Rule{Table: "shop.users"}
	for i := range 2500 {
		rule.Keys = append(rule.Keys, fmt.Sprintf("kind%d:{id}", i), fmt.Sprintf("name%d:{name|lower}", i))
	}
	compiled, err := rule.Compile()
	require.NoError(b, err)
	set := rules.NewSet(compiled)
	for b.Loop() {
		b.ReportMetric(float64(len(mark.Pack(set.Forms(catalog)))), "packed-bytes")
	}
}
