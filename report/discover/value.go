package discover

import (
	"regexp"
	"slices"
	"strings"

	"github.com/cachecanal/cachecanal/report/internal/decode"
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

// value sums up what a key holds, for finding the table that it copies.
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
	text = decode.Decompress(text, maxValueBytes)
	if strategies.KindOf(text) != strategies.KindValue || len(text) < 6 && slices.Contains(missTexts, strings.ToLower(text)) {
		return value{}
	}
	v := value{form: opaque, text: text}
	if decoded, ok := decode.Raw(text).Decoded(); ok {
		v = summarise(decoded, 0)
	}
	if v.form == object || v.form == array {
		v.text = text
	}
	v.redisType = "string"
	return v
}

// maxDepth bounds the work on one value, since each level is decoded apart.
const maxDepth = 32

// summarise flattens a decoded value into what can be compared with rows.
func summarise(decoded decode.Value, depth int) (v value) {
	switch {
	case decoded.Form == decode.Null, depth > maxDepth:
		return value{}
	case decoded.Form == decode.Boolean:
		return value{form: numeric, text: map[string]string{"false": "0", "true": "1"}[decoded.Text]}
	case decoded.Form != decode.Nested && numberText.MatchString(decoded.Text):
		return value{form: numeric, text: decoded.Text}
	case decoded.Form != decode.Nested:
		return value{form: opaque, text: decoded.Text}
	}
	if members, ok := decoded.Fields(); ok {
		v.form = object
		v.addMembers(nil, members, depth+1)
		return v
	}
	items, _ := decoded.Items()
	for _, item := range items[:min(len(items), maxItems)] {
		v.form, v.items = array, append(v.items, summarise(item, depth+1))
	}
	return v
}

func (v *value) addMembers(path []string, members []decode.Field, depth int) {
	for _, member := range members {
		if nested, ok := member.Fields(); ok && depth < maxDepth {
			v.addMembers(append(slices.Clip(path), member.Name), nested, depth+1)
			continue
		}
		summary := summarise(member.Value, depth)
		v.fields = append(v.fields, field{member.Name, summary.text, path})
		if v.items == nil {
			v.items = summary.items
		}
	}
}

func parseCollection(redisType string, items []string) value {
	if len(items) == 0 {
		return value{}
	}
	if redisType == "hash" {
		v := value{form: object, redisType: redisType}
		for _, f := range decode.Hash(items) {
			v.fields = append(v.fields, field{name: f.Name, text: f.Text})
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
