package rules

import (
	"fmt"
	"maps"
	"reflect"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode"

	"github.com/cachecanal/cachecanal/canal"
)

// Readers in other processes have neither the rules nor the tables, so they are told in regular expressions which
// keys a mark or a Bloom filter speaks for. These are the parts that the two share. Each leaves out what it cannot
// describe.

const (
	nothingPattern = `[^\x00-\x{10FFFF}]`
	wholePattern   = `(?:0|[1-9]\d*)`
	// calendarPattern has the days that exist, and the zero date.
	calendarPattern = `(?:\d{4}-(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)` +
		`|(?:\d\d(?:0[48]|[2468][048]|[13579][26])|(?:0[48]|[2468][048]|[13579][26])00)-02-29|0000-00-00)`
	hoursPattern   = `(?:[01]\d|2[0-3])`
	minutesPattern = `:[0-5]\d:[0-5]\d`
	uuidPattern    = `[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}`
	octetPattern   = `(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)`
	ipv4Pattern    = octetPattern + `(?:\.` + octetPattern + `){3}`
)

// columnSets returns the columns behind the template's placeholders: once for each run of tables in which they are
// alike, and not for a table that lacks one.
func (t *Template) columnSets(catalog *canal.Catalog) (sets [][]*canal.Column) {
	for _, table := range t.Rule.TablesIn(catalog) {
		columns := make([]*canal.Column, len(t.Placeholders))
		for i, p := range t.Placeholders {
			columns[i] = table.Column(p.Column)
			if p.free {
				columns[i] = &canal.Column{Type: "blob", Length: p.width}
			}
		}
		if !slices.Contains(columns, nil) && (sets == nil || !reflect.DeepEqual(sets[len(sets)-1], columns)) {
			sets = append(sets, columns)
		}
	}
	return sets
}

// joinPatterns returns the pattern of what follows the prefix, from one for each placeholder's values.
func (t *Template) joinPatterns(values []string, quote func(string) string) string {
	var pattern strings.Builder
	for i, p := range t.Placeholders {
		value := values[i]
		if p.null != nil {
			value = anyOf(value, quote(string(p.null)))
		}
		pattern.WriteString(value + quote(p.suffix))
	}
	return pattern.String()
}

// allows returns what tells whether a byte of a value leaves its key plainly the template's.
func (p *Placeholder) allows(separator byte) func(byte) bool {
	return func(c byte) bool { return c != separator || !p.mayHoldSeparator() }
}

func anyOf(patterns ...string) string {
	if len(patterns) == 0 {
		return nothingPattern
	}
	return `(?:` + strings.Join(patterns, `|`) + `)`
}

// typedPattern describes a column that is not text, bytes or labels, in the spellings that are deleted.
func typedPattern(column *canal.Column) string {
	fraction, width := "", column.PaddedDigits()
	if column.Scale > 0 {
		fraction = fmt.Sprintf(`\.\d{%d}`, column.Scale)
	}
	switch kind := column.Kind(); {
	case column.Type == "year" && width == 2:
		return `\d\d?`
	case column.Type == "year": // The server reads 24 as 2024.
		return `(?:[12]\d{3}|0000|0)`
	case width > 0:
		return fmt.Sprintf(`(?:%s|\d{%d})%s`, wholePattern, width, fraction)
	case kind == canal.KindInteger:
		return `(?:0|-?[1-9]\d{0,19})`
	case kind == canal.KindDecimal:
		return `(?:(?:0|-?[1-9]\d*)` + fraction + negativeFractions(column.Scale) + `)`
	case kind == canal.KindDate:
		return calendarPattern
	case kind == canal.KindDateTime, kind == canal.KindTimestamp:
		return calendarPattern + ` ` + hoursPattern + minutesPattern + fraction
	case kind == canal.KindTime: // Minus zero is zero.
		const hours = `0[1-9]|[1-9]\d|[1-7]\d\d|8[0-2]\d|83[0-7]`
		return `(?:(?:00|-?(?:` + hours + `))` + minutesPattern + `|-00:(?:0[1-9]|[1-5]\d):[0-5]\d|-00:00:(?:0[1-9]|[1-5]\d))` + fraction
	case kind == canal.KindUUID:
		return uuidPattern
	case column.Type == "inet4":
		return ipv4Pattern
	case kind == canal.KindAddress:
		return ipv6Pattern()
	}
	return nothingPattern
}

// negativeFractions returns further alternatives, for the numbers between minus one and zero.
func negativeFractions(scale int) (pattern string) {
	for zeros := range scale {
		pattern += fmt.Sprintf(`|-0\.0{%d}[1-9]\d{%d}`, zeros, scale-zeros-1)
	}
	return pattern
}

// ipv6Pattern has the addresses with one run of zero groups at most.
func ipv6Pattern() string {
	const group = `[1-9a-f][0-9a-f]{0,3}`
	// The server writes ::1:2 and ::ffff:1:2 with dots.
	patterns := []string{
		fmt.Sprintf(`(?:%s:){7}%[1]s`, group), fmt.Sprintf(`::(?:%s(?:(?::%[1]s){3,6})?)?`, group), `::ffff:` + ipv4Pattern,
		fmt.Sprintf(`(?:%s:){7}:`, group),
	}
	for before := 1; before < 7; before++ {
		patterns = append(patterns, fmt.Sprintf(`(?:%s:){%d}(?::|(?::%[1]s){1,%[3]d})`, group, before, 7-before))
	}
	return anyOf(patterns...)
}

// labelsPattern describes an ENUM or a SET, with the placeholder's filters applied.
func (p *Placeholder) labelsPattern(column *canal.Column, quote func(string) string) string {
	shapes := []Shape{shapeOf(column)}
	spell := func(labels ...string) string {
		var patterns []string
		for _, label := range labels {
			for _, text := range p.spellings(canal.Value{State: canal.Known, Text: []byte(label)}, shapes) {
				patterns = append(patterns, quote(string(text)))
			}
		}
		return anyOf(patterns...)
	}
	if column.Kind() == canal.KindEnum {
		return spell(append(slices.Clip(column.Labels), "")...)
	}
	if p.Hashed() {
		return p.filtered(nothingPattern)
	}
	// The members of a set come in the order of its labels.
	members := nothingPattern
	for _, label := range column.Labels {
		members = anyOf(members+`(?:`+spell(",")+spell(label)+`)?`, spell(label))
	}
	return members + `?`
}

// filtered returns the pattern of what the filters make of the values of another, whose characters stand for bytes.
// lower and upper leave what is not ASCII, as they do in some languages.
func (p *Placeholder) filtered(pattern string) string {
	for _, f := range p.filters {
		switch {
		case f.undo == nil:
			pattern = fmt.Sprintf(`[0-9a-f]{%d}`, f.digits)
		case f == filters["uuid"]:
			pattern = uuidPattern
		default:
			pattern = `(?:` + respell(mustParse(pattern), f).String() + `)`
		}
	}
	return pattern
}

func mustParse(pattern string) *syntax.Regexp {
	tree, err := syntax.Parse(pattern, syntax.Perl)
	if err != nil {
		panic(err)
	}
	return tree
}

// respell applies a filter that works a byte at a time to each byte that the tree can match.
func respell(tree *syntax.Regexp, f *filter) *syntax.Regexp {
	var classes [][]rune
	switch tree.Op {
	case syntax.OpLiteral:
		for _, r := range tree.Rune {
			if class := []rune{r, r}; tree.Flags&syntax.FoldCase == 0 {
				classes = append(classes, class)
			} else { // That is how the parser keeps [Aa].
				classes = append(classes, append(class, unicode.SimpleFold(r), unicode.SimpleFold(r)))
			}
		}
	case syntax.OpCharClass:
		classes = [][]rune{tree.Rune}
	case syntax.OpAnyChar:
		classes = [][]rune{{0, unicode.MaxRune}}
	default:
		for i, sub := range tree.Sub {
			tree.Sub[i] = respell(sub, f)
		}
		return tree
	}
	pattern := ""
	for _, ranges := range classes {
		// A filter gives one byte or two. The last ones are gathered by what comes before them.
		endings := map[string][]byte{}
		for bounds := range slices.Chunk(ranges, 2) {
			for r := bounds[0]; r <= min(bounds[1], 0xff); r++ {
				text, _ := f.apply([]byte{byte(r)})
				start := string(text[:len(text)-1])
				endings[start] = append(endings[start], text[len(start)])
			}
		}
		var patterns []string
		for _, start := range slices.Sorted(maps.Keys(endings)) {
			patterns = append(patterns, start+classOf(func(c byte) bool { return slices.Contains(endings[start], c) }))
		}
		pattern += anyOf(patterns...)
	}
	return mustParse(pattern)
}

// classOf returns the pattern of one of the bytes. With the last byte it has all further characters too, so that it
// also serves for keys that are read as UTF-8.
func classOf(has func(byte) bool) string {
	var ranges []rune
	for c := range rune(0x100) {
		if last := len(ranges) - 1; has(byte(c)) && last > 0 && ranges[last] == c-1 {
			ranges[last] = c
		} else if has(byte(c)) {
			ranges = append(ranges, c, c)
		}
	}
	if has(0xff) {
		ranges[len(ranges)-1] = unicode.MaxRune
	}
	return (&syntax.Regexp{Op: syntax.OpCharClass, Rune: ranges}).String()
}
