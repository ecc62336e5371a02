package rules

import (
	"bytes"
	"net/netip"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/cachecanal/cachecanal/canal"
)

// Shape is the kind of text that a column gives.
type Shape struct {
	Kind canal.Kind `json:"kind"`
	// Length is that of a BINARY column.
	Length int      `json:"length,omitempty"`
	Labels []string `json:"labels,omitempty"`
	// Width is how many digits before the point the server pads a number to, as with ZEROFILL.
	Width int `json:"width,omitempty"`
	// Charset is set for a legacy character set.
	Charset string `json:"charset,omitempty"`
	// Collation is set for text that finds a row under other spellings than the row's.
	Collation string `json:"collation,omitempty"`
}

// Shapes has, for each template's ID and each of its placeholders, every shape that the column has been seen with.
// Keys outlive the column or table that they were made from. It is never modified.
type Shapes map[string][][]Shape

// of returns the template's shapes, with an element for each placeholder.
func (s Shapes) of(template *Template) [][]Shape {
	shapes := make([][]Shape, len(template.Placeholders))
	copy(shapes, s[template.ID()])
	return shapes
}

// Has reports whether one of the template's columns has been seen with this kind.
func (s Shapes) Has(template *Template, kind canal.Kind) bool {
	return slices.ContainsFunc(slices.Concat(s[template.ID()]...), func(shape Shape) bool { return shape.Kind == kind })
}

func shapeOf(column *canal.Column) Shape {
	shape := Shape{Kind: column.Kind(), Labels: column.Labels, Width: column.PaddedDigits()}
	switch {
	case slices.ContainsFunc(column.Labels, column.LabelIsLossy):
		shape = Shape{Kind: canal.KindText}
	case shape.Kind == canal.KindBinary:
		shape.Length = column.Length
	case canal.IsLegacyCharset(column.Charset):
		shape.Charset = column.Charset
	}
	if column.Kind() == canal.KindText && !strings.HasSuffix(column.Collation, "_0900_bin") && !strings.HasSuffix(column.Collation, "_nopad_bin") {
		shape.Collation = column.Collation
	}
	return shape
}

// With returns the shapes of these rules: those known already, and those in the catalog.
func (s Shapes) With(rules *Set, catalog *canal.Catalog) Shapes {
	next := make(Shapes, len(rules.Templates))
	for _, rule := range rules.List {
		tables := rule.TablesIn(catalog)
		for _, template := range rule.Templates {
			shapes := s.of(template)
			for i, p := range template.Placeholders {
				for _, table := range tables {
					if column := table.Column(p.Column); column != nil && column.Type != "" {
						shapes[i] = withShape(shapes[i], shapeOf(column))
					}
				}
			}
			next[template.ID()] = shapes
		}
	}
	return next
}

func withShape(shapes []Shape, shape Shape) []Shape {
	if slices.ContainsFunc(shapes, func(have Shape) bool { return reflect.DeepEqual(have, shape) }) {
		return shapes
	}
	return append(slices.Clip(shapes), shape)
}

const (
	datePattern  = `\d{4}-\d\d-\d\d`
	clockPattern = `\d\d:\d\d:\d\d(\.\d{1,6})?`
)

var kindPatterns = map[canal.Kind]*regexp.Regexp{
	canal.KindDecimal:   regexp.MustCompile(`^-?\d{1,65}(\.\d{1,38})?$`),
	canal.KindDate:      regexp.MustCompile(`^` + datePattern + `$`),
	canal.KindTime:      regexp.MustCompile(`^-?\d?` + clockPattern + `$`),
	canal.KindDateTime:  regexp.MustCompile(`^` + datePattern + ` ` + clockPattern + `$`),
	canal.KindTimestamp: regexp.MustCompile(`^` + datePattern + ` ` + clockPattern + `$`),
	canal.KindUUID:      regexp.MustCompile(`^(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`),
}

// fits reports whether a column of this shape can give the value. anyCase is for a value that went through
// lower or upper.
func (s Shape) fits(value []byte, anyCase bool) bool {
	isLabel := func(text []byte) bool {
		return slices.ContainsFunc(s.Labels, func(label string) bool {
			return label == string(text) || anyCase && bytes.Equal(foldCase([]byte(label)), foldCase(text))
		})
	}
	switch s.Kind {
	case canal.KindInteger:
		digits := bytes.TrimPrefix(value, []byte("-"))
		return string(value) == "0" || 0 < len(digits) && len(digits) <= 20 && digits[0] != '0' &&
			!slices.ContainsFunc(digits, func(c byte) bool { return c < '0' || c > '9' })
	case canal.KindText:
		return utf8.Valid(value)
	case canal.KindBinary:
		return s.Length == 0 || len(value) == s.Length
	case canal.KindEnum:
		return len(value) == 0 || isLabel(value)
	case canal.KindSet:
		return len(value) == 0 || !slices.ContainsFunc(bytes.Split(value, []byte(",")), func(member []byte) bool { return !isLabel(member) })
	case canal.KindAddress:
		_, err := netip.ParseAddr(string(value))
		return err == nil
	}
	pattern := kindPatterns[s.Kind]
	return pattern != nil && pattern.Match(value)
}

// looksForeign reports whether a value of this shape could be the rest of someone else's key. Random bytes hold
// the separator by chance, and nobody's key looks like them.
func (s Shape) looksForeign(value []byte, separator byte) bool {
	return bytes.IndexByte(value, separator) >= 0 && (s.Kind == canal.KindText ||
		s.Kind == canal.KindBinary && utf8.Valid(value) && !bytes.ContainsFunc(value, unicode.IsControl))
}
