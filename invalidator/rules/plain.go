package rules

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/cachecanal/cachecanal/canal"
)

// The database finds a row under many keys: login:jose, login:José, price:1.5, price:1.50. A Bloom filter cannot hold
// them all, so it speaks only for plain keys, and holds each plain key that finds a row.

// Collations tells how the database compares text, as a [canal.Source] does.
type Collations interface {
	Alphabet(ctx context.Context, column *canal.Column, wanted func(byte) bool) (*canal.Alphabet, error)
	TellsLabelsApart(ctx context.Context, column *canal.Column) (bool, error)
}

// PlainKeys describes a template's plain keys. It can be shared between goroutines.
type PlainKeys struct {
	// Pattern is a regular expression for them.
	Pattern string
	// Problem, if set, is why there are none.
	Problem error

	template *Template
	columns  [][]*canal.Column
	// alphabets and shapes are by placeholder. One has alphabets, for each of its collations, if it is text.
	alphabets []map[string]*canal.Alphabet
	shapes    [][]Shape
	// oneEach is set if no row has another plain key than that of [Template.Render].
	oneEach bool
}

// noPlainKeys is an error that asking again would not cure.
type noPlainKeys struct{ error }

// PlainKeys returns the template's plain keys under these tables. The error is the source's.
func (t *Template) PlainKeys(ctx context.Context, source Collations, catalog *canal.Catalog) (*PlainKeys, error) {
	k := &PlainKeys{template: t, columns: t.columnSets(catalog), oneEach: true}
	k.alphabets, k.shapes = make([]map[string]*canal.Alphabet, len(t.Placeholders)), make([][]Shape, len(t.Placeholders))
	err := k.describe(ctx, source, catalog)
	if errors.As(err, new(noPlainKeys)) {
		k.Pattern, k.Problem, k.oneEach, err = "", err, true, nil
	}
	return k, err
}

// Fits reports whether the catalog has the key's columns as they were.
func (k *PlainKeys) Fits(catalog *canal.Catalog) bool {
	return reflect.DeepEqual(k.template.columnSets(catalog), k.columns)
}

func (k *PlainKeys) describe(ctx context.Context, source Collations, catalog *canal.Catalog) (err error) {
	t := k.template
	if err := t.HidesSpelling(catalog); err != nil {
		return noPlainKeys{err}
	} else if len(k.columns) == 0 {
		return noPlainKeys{fmt.Errorf("no table %s has the columns of %s; fix: correct the rule", t.Rule.Table, t.Text)}
	}
	for _, columns := range k.columns {
		values := make([]string, len(columns))
		for i, column := range columns {
			if values[i], err = k.valuesPattern(ctx, source, i, column); err != nil {
				return err
			}
		}
		pattern := `(?s)^` + quoteText(t.Prefix) + t.joinPatterns(values, quoteText) + `$`
		if k.Pattern != "" && k.Pattern != pattern { // 007 is plain as text, and finds the number 7.
			return noPlainKeys{fmt.Errorf("the tables of %s spell the keys of %s differently; "+
				"fix: give those columns one type and collation", t.Rule.Table, t.Text)}
		}
		k.Pattern = pattern
	}
	return nil
}

// HidesSpelling returns an error if the template hashes a value that the database finds under other spellings too.
// No key of such a template shows that it is plain.
func (t *Template) HidesSpelling(catalog *canal.Catalog) error {
	for _, columns := range t.columnSets(catalog) {
		for i, column := range columns {
			p := &t.Placeholders[i]
			exact := slices.Contains([]canal.Kind{canal.KindInteger, canal.KindBinary, canal.KindEnum}, shapeOf(column).Kind) ||
				column.Collation == "utf8mb4_0900_bin" || column.Collation == "utf8mb4_nopad_bin"
			if p.Hashed() && !exact && !p.isUUID() {
				return fmt.Errorf("%s hashes %s, which the database finds under several spellings, so a Bloom filter cannot "+
					"tell that a key has no row; fix: remove the hash from the key, or the filter from the rule", t.Text, p.Column)
			}
		}
	}
	return nil
}

// isUUID reports whether the placeholder gives all spellings of its value one text.
func (p *Placeholder) isUUID() bool {
	i := slices.Index(p.filters, filters["uuid"])
	return i >= 0 && !slices.ContainsFunc(p.filters[:i], func(f *filter) bool { return f.undo == nil })
}

// caseFilters returns those that the value goes through while it is text.
func (p *Placeholder) caseFilters() []*filter {
	if end := slices.IndexFunc(p.filters, func(f *filter) bool { return !f.changesCase }); end >= 0 {
		return p.filters[:end]
	}
	return p.filters
}

// quoteText is for readers that take a key as UTF-8.
func quoteText(text string) string {
	if !utf8.ValidString(text) || strings.ContainsRune(text, utf8.RuneError) {
		return nothingPattern
	}
	return regexp.QuoteMeta(text)
}

func (k *PlainKeys) valuesPattern(ctx context.Context, source Collations, i int, column *canal.Column) (string, error) {
	p, shape := &k.template.Placeholders[i], shapeOf(column)
	k.shapes[i] = withShape(k.shapes[i], shape)
	k.oneEach = k.oneEach && shape.Kind == canal.KindInteger && shape.Width == 0
	switch {
	case p.isUUID(), p.Hashed() && shape.Kind != canal.KindEnum:
		return p.filtered(nothingPattern), nil
	case shape.Kind == canal.KindText:
		return k.textPattern(ctx, source, i, column)
	case shape.Kind == canal.KindEnum, shape.Kind == canal.KindSet:
		apart, err := source.TellsLabelsApart(ctx, column)
		if err == nil && !apart {
			err = noPlainKeys{fmt.Errorf("two labels of %s are equal under %s; fix: remove one of them", column.Name, column.Collation)}
		}
		return p.labelsPattern(column, quoteText), err
	case shape.Kind == canal.KindBinary:
		return p.filtered(classOf(p.allows(k.template.separator)) + `*`), nil
	case column.Type == "year" && shape.Width == 4: // As text, 0 finds the year 2000.
		return p.filtered(`[12]\d{3}`), nil
	case column.Type == "year":
		return p.filtered(`[1-9]\d`), nil
	case shape.Kind == canal.KindInteger && shape.Width == 0:
		// MySQL compares a number that is too large as a DOUBLE, and then finds it equal to the largest.
		return p.filtered(`(?:0|-?(?:[1-9]\d{0,17}|(?:[1-8]\d|9[013-9])\d{17})|1[0-7]\d{18})`), nil
	case shape.Kind == canal.KindTimestamp:
		// A time that the clocks skip finds the one after it. They change at night.
		return p.filtered(strings.Replace(typedPattern(column), hoursPattern, `(?:0[4-9]|1\d|2[01])`, 1)), nil
	}
	return p.filtered(typedPattern(column)), nil
}

func (k *PlainKeys) textPattern(ctx context.Context, source Collations, i int, column *canal.Column) (string, error) {
	p := &k.template.Placeholders[i]
	alphabet := k.alphabets[i][column.Collation]
	if alphabet == nil {
		var err error
		alphabet, err = source.Alphabet(ctx, column, func(c byte) bool {
			text, _ := applyFilters(p.caseFilters(), []byte{c})
			return text[0] == c
		})
		if errors.Is(err, canal.ErrOpaqueCollation) {
			err = noPlainKeys{fmt.Errorf("%w, so a Bloom filter cannot tell which keys find a row; "+
				"fix: convert the column %s to utf8mb4", err, column.Name)}
		}
		if err != nil {
			return "", err
		}
		if k.alphabets[i] == nil {
			k.alphabets[i] = map[string]*canal.Alphabet{}
		}
		k.alphabets[i][column.Collation] = alphabet
	}
	allowed := p.allows(k.template.separator)
	character := classOf(func(c byte) bool { return allowed(c) && c != ' ' && strings.IndexByte(alphabet.Characters, c) >= 0 })
	if p.filters == nil && bytewise(column) {
		character = anyOf(character, `[\x{80}-\x{fffc}]`)
	}
	// With a second placeholder, it cannot be told whether a space ends this one.
	if allowed(' ') && len(k.template.Placeholders) == 1 {
		character = ` *` + character
	}
	return p.filtered(`(?:` + character + `)*`), nil
}

// bytewise reports whether texts that are not ASCII can be plain too, since they equal no other.
func bytewise(column *canal.Column) bool {
	return strings.HasPrefix(column.Charset, "utf") && !column.ComparesLoosely()
}

// Others returns the plain keys that find the rows, besides those of [Template.Render].
func (k *PlainKeys) Others(ctx context.Context, rows []canal.Row) (keys []string, err error) {
	if k.oneEach {
		return nil, nil
	}
	byPlaceholder := make([][][][]byte, len(k.template.Placeholders))
	for i := range byPlaceholder {
		if byPlaceholder[i], err = k.texts(ctx, i, rows); err != nil {
			return nil, err
		}
	}
	var rendered []byte
	for r, row := range rows {
		starts := []string{k.template.Prefix}
		for i, p := range k.template.Placeholders {
			var longer []string
			for _, start := range starts {
				for _, text := range byPlaceholder[i][r] {
					longer = append(longer, start+string(text)+p.suffix)
				}
			}
			starts = longer
			if len(starts) > maxSpellings {
				return nil, fmt.Errorf("a row has more than %d spellings of %s; fix: put the filter on a key with fewer columns", maxSpellings, k.template.Text)
			}
		}
		rendered, _ = k.template.Render(rendered[:0], row)
		keys = append(keys, slices.DeleteFunc(starts, func(key string) bool { return key == string(rendered) })...)
	}
	return keys, nil
}

// texts returns, for each row, those that the i-th placeholder has in its plain keys.
func (k *PlainKeys) texts(ctx context.Context, i int, rows []canal.Row) ([][][]byte, error) {
	p, texts := &k.template.Placeholders[i], make([][][]byte, len(rows))
	var values []string
	var owners []int
	for r, row := range rows {
		value := row[p.slot]
		if k.alphabets[i] == nil || value.State != canal.Known {
			texts[r] = p.spellings(value, k.shapes[i])
			continue
		}
		if p.filters == nil && bytewise(k.columns[0][i]) {
			texts[r] = [][]byte{bytes.TrimRight(value.Text, " ")}
			continue
		}
		// The loader may compare the key's text with the column, or with LOWER of it.
		for _, text := range appendNew(spellFiltered(p.caseFilters(), value.Text), value.Text) {
			values, owners = append(values, string(text)), append(owners, r)
		}
	}
	for _, alphabet := range k.alphabets[i] {
		equals, err := alphabet.Equals(ctx, values)
		if err != nil {
			return nil, err
		}
		for j, r := range owners {
			for _, plain := range equals[j] {
				text, _ := applyFilters(p.filters, []byte(plain))
				texts[r] = appendNew(texts[r], text)
			}
		}
	}
	return texts, nil
}
