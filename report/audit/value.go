package audit

import (
	"cmp"
	"encoding/json"
	"hash/maphash"
	"slices"
	"strings"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/internal/text"
)

// form is how a value was cached.
type form uint8

const (
	// formBare is a hash's field, a list's element or a whole string: text that may stand for any type.
	formBare form = iota
	formString
	formNumber
	formBoolean
	formNull
	// formNested is a JSON object or array.
	formNested
)

// value is something cached that stands for one column.
type value struct {
	form form
	text string
}

type field struct {
	name string
	value
}

// jsonValue reads valid JSON with no space around it.
func jsonValue(raw []byte) value {
	switch raw[0] {
	case '"':
		v := value{formString, string(raw[1 : len(raw)-1])}
		if strings.Contains(v.text, `\`) {
			_ = json.Unmarshal(raw, &v.text)
		}
		return v
	case 't', 'f':
		return value{formBoolean, string(raw)}
	case 'n':
		return value{formNull, "null"}
	case '{', '[':
		return value{formNested, string(raw)}
	}
	return value{formNumber, string(raw)}
}

// asJSON returns what bare text is as JSON, if it is that.
func (v value) asJSON() (value, bool) {
	if raw := []byte(strings.TrimSpace(v.text)); v.form == formBare && json.Valid(raw) {
		return jsonValue(raw), true
	}
	return v, false
}

// fields returns those of a JSON object, in order of name.
func (v value) fields() ([]field, bool) {
	var object map[string]json.RawMessage
	if v.form == formString || json.Unmarshal([]byte(v.text), &object) != nil || object == nil {
		return nil, false
	}
	fields := make([]field, 0, len(object))
	for name, raw := range object {
		fields = append(fields, field{name, jsonValue(raw)})
	}
	return sortFields(fields), true
}

func sortFields(fields []field) []field {
	slices.SortFunc(fields, func(a, b field) int { return cmp.Compare(a.name, b.name) })
	return fields
}

// items returns those of a JSON array.
func (v value) items() ([]value, bool) {
	var array []json.RawMessage
	if v.form == formString || json.Unmarshal([]byte(v.text), &array) != nil || array == nil {
		return nil, false
	}
	items := make([]value, len(array))
	for i, raw := range array {
		items[i] = jsonValue(raw)
	}
	return items, true
}

func hashFields(e *entry) (fields []field) {
	for pair := range slices.Chunk(e.elements, 2) {
		fields = append(fields, field{pair[0], value{formBare, pair[1]}})
	}
	return sortFields(fields)
}

// content is an entry with its envelope taken off: a single value, or else the entry's collection.
type content struct {
	*entry
	value
	single bool
}

func open(e *entry, path string) (c content, ok bool) {
	c = content{e, value{formBare, e.text}, e.kind == "string"}
	for name := range strings.FieldsFuncSeq(strings.TrimPrefix(path, "$."), func(r rune) bool { return r == '.' }) {
		fields, _ := c.object()
		i := slices.IndexFunc(fields, func(f field) bool { return f.name == name })
		if i < 0 {
			return c, false
		}
		c.value, c.single = fields[i].value, true
	}
	return c, true
}

// object returns the fields of a JSON object or a hash.
func (c content) object() ([]field, bool) {
	if c.single {
		return c.fields()
	}
	if c.kind == "hash" {
		return hashFields(c.entry), true
	}
	return nil, false
}

var markSeed = maphash.MakeSeed()

func newDifference(field, cached, database string) Difference {
	return Difference{field, shorten(cached), shorten(database), maphash.Comparable(markSeed, [2]string{field, cached})}
}

func shorten(s string) string {
	const longest = 120
	if len(s) > longest {
		return text.Key(strings.ToValidUTF8(s[:longest], "")) + "…"
	}
	return strings.Clone(text.Key(s))
}

func show(stored canal.Value) string {
	if stored.State == canal.Null {
		return "NULL"
	}
	return string(stored.Text)
}
