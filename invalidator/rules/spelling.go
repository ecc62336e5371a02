package rules

import (
	"bytes"
	"slices"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/invalidator/target"
)

// maxSpellings bounds the keys of one row under one template. Past it, a sweep stands in for them.
const maxSpellings = 256

// speller gives the keys that applications make of a row besides the one of [Template.Render]. Their drivers differ
// in padding and character set, and their languages in lower and upper.
type speller struct {
	template *Template
	// shapes has, for each placeholder, those of its shapes that give other spellings.
	shapes [][]Shape
	// varies is false if no row has more than one key that can be listed.
	varies bool
	// loose is set if a key can find its row under spellings that only the names of live keys show.
	loose bool
}

// speller returns the template's speller, for columns of these shapes.
func (t *Template) speller(shapes Shapes) speller {
	s := speller{template: t, shapes: shapes.of(t), loose: len(t.Collations(shapes)) > 0}
	for i, p := range t.Placeholders {
		s.shapes[i] = slices.DeleteFunc(slices.Clone(s.shapes[i]), func(shape Shape) bool { return shape.Width == 0 && shape.Charset == "" })
		s.varies = s.varies || len(s.shapes[i]) > 0 || p.changesCase()
	}
	return s
}

// others returns the row's other keys that can be listed. It fails if there are too many.
func (s *speller) others(row canal.Row) (keys []target.Target, ok bool) {
	// A pattern stands for all spellings.
	if !s.varies || s.template.isOpenIn(row) || s.isPlain(row) {
		return nil, true
	}
	// Render's own text is the first of each placeholder's, so its key is the first combination.
	combinations := [][][]byte{nil}
	for i := range s.template.Placeholders {
		p := &s.template.Placeholders[i]
		texts := p.spellings(row[p.slot], s.shapes[i])
		if len(texts) == 0 {
			return nil, true
		} else if len(combinations)*len(texts) > maxSpellings {
			return nil, false
		}
		var longer [][][]byte
		for _, combination := range combinations {
			for _, text := range texts {
				longer = append(longer, append(slices.Clip(combination), text))
			}
		}
		combinations = longer
	}
	for _, texts := range combinations[1:] {
		if key, ok := s.template.targetOfTexts(texts); ok {
			keys = append(keys, key)
		}
	}
	return keys, true
}

// isSameIn reports whether the rows have the same values for the template. The first may be nil.
func (t *Template) isSameIn(first, second canal.Row) bool {
	if first == nil {
		return false
	}
	for i := range t.Placeholders {
		if a, b := t.Placeholders[i].valueIn(first), t.Placeholders[i].valueIn(second); a.State != b.State || !bytes.Equal(a.Text, b.Text) {
			return false
		}
	}
	return true
}

// isPlain reports whether the row certainly has one key, without building any.
func (s *speller) isPlain(row canal.Row) bool {
	for i := range s.template.Placeholders {
		text := row[s.template.Placeholders[i].slot].Text
		if !isASCII(text) || slices.ContainsFunc(s.shapes[i], func(shape Shape) bool { return shape.pads(text) }) {
			return false
		}
	}
	return true
}

func (p *Placeholder) spellings(value canal.Value, shapes []Shape) [][]byte {
	if text, state := p.render(value); state != canal.Known {
		return nil
	} else if value.State == canal.Null {
		return [][]byte{text}
	}
	texts := [][]byte{value.Text}
	for _, shape := range shapes {
		if shape.pads(value.Text) {
			texts = appendNew(texts, padded(value.Text, 1), padded(value.Text, shape.Width))
		} else if shape.Charset != "" {
			if stored, ok := canal.StoredBytes(shape.Charset, value.Text); ok {
				texts = appendNew(texts, stored)
			}
		}
	}
	return spellFiltered(p.filters, texts...)
}

// pads reports whether a number has, or can have, zeros before it in a column of this shape.
func (s Shape) pads(number []byte) bool {
	return s.Width > 0 && wholeDigits(bytes.TrimLeft(number, "0")) < s.Width
}

func wholeDigits(number []byte) int {
	whole, _, _ := bytes.Cut(number, []byte("."))
	return len(whole)
}

// padded returns the number with just enough zeros before it to have width digits before its point.
func padded(number []byte, width int) []byte {
	number = bytes.TrimLeft(number, "0")
	return append(bytes.Repeat([]byte("0"), max(width-wholeDigits(number), 0)), number...)
}

// values returns what a column of this shape can hold for an application to see the text. anyCase is for text that
// went through lower or upper.
func (s Shape) values(text []byte, anyCase bool) (values [][]byte) {
	values = [][]byte{text}
	switch {
	case s.Width > 0 && s.Kind == canal.KindDecimal && bytes.Equal(text, padded(text, 1)):
		values[0] = padded(text, s.Width)
	case s.Width > 0 && s.Kind == canal.KindInteger && bytes.Equal(text, padded(text, s.Width)):
		values[0] = padded(text, 1)
	case s.Charset != "" && !isASCII(text):
		// The server cannot change the case of UTF-8 that it takes for another character set.
		stored := values
		if anyCase {
			stored = commonCases(text)
		}
		for _, bytes := range stored {
			if converted, ok := canal.StoredText(s.Charset, bytes); ok {
				values = append(values, converted)
			}
		}
	}
	return slices.DeleteFunc(values, func(value []byte) bool { return !s.fits(value, anyCase) })
}
