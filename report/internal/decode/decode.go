// Package decode reads cached values. It is the one place that knows their encodings.
package decode

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"
)

// Form is how a value was cached.
type Form uint8

// The forms.
const (
	// Bare is a hash's field, a list's element or a whole string: text that may stand for any type.
	Bare Form = iota
	String
	Number
	Boolean
	Null
	// Nested is an object or an array.
	Nested
)

// Value is a cached value, or a part of one. Its own parts are decoded when they are asked for.
type Value struct {
	Form Form
	Text string
}

// Field is a member of an object, or of a hash.
type Field struct {
	Name string
	Value
}

// Raw returns text as Redis holds it.
func Raw(text string) Value { return Value{Bare, text} }

// fromJSON reads valid JSON with no space around it.
func fromJSON(raw []byte) Value {
	switch raw[0] {
	case '"':
		v := Value{String, string(raw[1 : len(raw)-1])}
		if strings.Contains(v.Text, `\`) {
			_ = json.Unmarshal(raw, &v.Text)
		}
		return v
	case 't', 'f':
		return Value{Boolean, string(raw)}
	case 'n':
		return Value{Null, "null"}
	case '{', '[':
		return Value{Nested, string(raw)}
	}
	return Value{Number, string(raw)}
}

// Decoded returns what bare text is as JSON. For any other value it returns that value, and false.
func (v Value) Decoded() (Value, bool) {
	if raw := []byte(strings.TrimSpace(v.Text)); v.Form == Bare && json.Valid(raw) {
		return fromJSON(raw), true
	}
	return v, false
}

// Fields returns those of an object, in order of name.
func (v Value) Fields() ([]Field, bool) {
	var object map[string]json.RawMessage
	if v.Form == String || json.Unmarshal([]byte(v.Text), &object) != nil || object == nil {
		return nil, false
	}
	fields := make([]Field, 0, len(object))
	for name, raw := range object {
		fields = append(fields, Field{name, fromJSON(raw)})
	}
	return sorted(fields), true
}

// Items returns those of an array.
func (v Value) Items() ([]Value, bool) {
	var array []json.RawMessage
	if v.Form == String || json.Unmarshal([]byte(v.Text), &array) != nil || array == nil {
		return nil, false
	}
	items := make([]Value, len(array))
	for i, raw := range array {
		items[i] = fromJSON(raw)
	}
	return items, true
}

// Hash returns a hash's fields in order of name, from its names and values in turn.
func Hash(elements []string) (fields []Field) {
	for pair := range slices.Chunk(elements, 2) {
		fields = append(fields, Field{pair[0], Raw(pair[1])})
	}
	return sorted(fields)
}

func sorted(fields []Field) []Field {
	slices.SortFunc(fields, func(a, b Field) int { return cmp.Compare(a.Name, b.Name) })
	return fields
}
