package discover

import (
	"compress/gzip"
	"compress/zlib"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/cachecanal/cachecanal/strategies"
)

// form is how a value is built.
type form int

const (
	// nothing says nothing of any row: a cached miss, a lease, or a key that has gone.
	nothing form = iota
	numeric
	object
	array
	// opaque is text, or an encoding such as pickle or PHP's, in which a row's text can still be searched for.
	opaque
)

// value is what a key holds.
type value struct {
	form      form
	redisType string
	text      string
	// fields are an object's, at any depth.
	fields []field
	// items are an array's, or those of an object's first array.
	items []value
}

// field is a member of an object. Its path names the members that it is inside.
type field struct {
	name, text string
	path       []string
}

var (
	numberText = regexp.MustCompile(`^-?\d+(\.\d+)?$`)
	missTexts  = []string{"", "null", "nil", "none", "false", "[]", "{}", "n;"}
)

func parseString(text string) value {
	text = decompress(text)
	v := value{form: opaque, text: text}
	if strategies.KindOf(text) != strategies.KindValue || len(text) < 6 && slices.Contains(missTexts, strings.ToLower(text)) {
		return value{}
	}
	if json.Valid([]byte(text)) {
		decoder := json.NewDecoder(strings.NewReader(text))
		decoder.UseNumber()
		var parsed any
		if decoder.Decode(&parsed) == nil {
			if v = fromJSON(parsed); v.form == object || v.form == array {
				v.text = text
			}
		}
	}
	v.redisType = "string"
	return v
}

func decompress(text string) string {
	var reader io.Reader
	var err error
	switch {
	case strings.HasPrefix(text, "\x1f\x8b"):
		reader, err = gzip.NewReader(strings.NewReader(text))
	case strings.HasPrefix(text, "x"):
		reader, err = zlib.NewReader(strings.NewReader(text))
	}
	if reader == nil || err != nil {
		return text
	}
	// Only the start of a long value was read, so it may end early.
	if plain, _ := io.ReadAll(io.LimitReader(reader, maxValueBytes)); len(plain) > 0 {
		return string(plain)
	}
	return text
}

func fromJSON(parsed any) (v value) {
	switch parsed := parsed.(type) {
	case map[string]any:
		v.form = object
		v.addMembers(nil, parsed)
	case []any:
		if len(parsed) > 0 {
			v.form = array
		}
		for _, item := range parsed[:min(len(parsed), maxItems)] {
			v.items = append(v.items, fromJSON(item))
		}
	case nil:
	case bool:
		return value{form: numeric, text: map[bool]string{false: "0", true: "1"}[parsed]}
	default:
		if v.form, v.text = opaque, fmt.Sprint(parsed); numberText.MatchString(v.text) {
			v.form = numeric
		}
	}
	return v
}

func (v *value) addMembers(path []string, members map[string]any) {
	for _, name := range slices.Sorted(maps.Keys(members)) {
		if nested, ok := members[name].(map[string]any); ok {
			v.addMembers(append(slices.Clip(path), name), nested)
			continue
		}
		member := fromJSON(members[name])
		if v.fields = append(v.fields, field{name, member.text, path}); v.items == nil {
			v.items = member.items
		}
	}
}

func parseCollection(redisType string, items []string) value {
	if len(items) == 0 {
		return value{}
	}
	if redisType == "hash" {
		v := value{form: object, redisType: redisType}
		for pair := range slices.Chunk(items, 2) {
			v.fields = append(v.fields, field{name: pair[0], text: pair[1]})
		}
		return v
	}
	v := value{form: array, redisType: redisType}
	for _, item := range items {
		v.items = append(v.items, parseString(item))
	}
	return v
}

// resembles reports whether two values may have been written by the same code.
func (v value) resembles(other value) bool {
	if v.form != other.form || v.redisType != other.redisType {
		return false
	}
	shared := 0
	for _, f := range v.fields {
		if slices.ContainsFunc(other.fields, func(o field) bool { return o.name == f.name }) {
			shared++
		}
	}
	return 3*shared >= 2*len(v.fields)
}

// recognisable reports whether a value has more in common with the copies than a number has with any other number.
func (v value) recognisable(copies []value) bool {
	const headerBytes, enoughCopies = 3, 3
	if v.form == opaque {
		header := v.text[:min(len(v.text), headerBytes)]
		return len(copies) >= enoughCopies && count(copies, func(c value) bool { return strings.HasPrefix(c.text, header) }) == len(copies)
	}
	return v.form == object || len(v.items) > 0 && v.items[0].form == object
}

// kind names such values, in the plural.
func (v value) kind() string {
	switch {
	case v.form == nothing:
		return "empty values"
	case v.redisType == "hash":
		return "hashes"
	case v.redisType == "zset":
		return "sorted sets"
	case v.redisType != "string":
		return v.redisType + "s"
	}
	return map[form]string{numeric: "numbers", object: "JSON objects", array: "JSON arrays", opaque: "strings"}[v.form]
}
