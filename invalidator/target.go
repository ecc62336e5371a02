package invalidator

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/internal/mark"
	"github.com/cachecanal/cachecanal/invalidator/redisstore"
)

// Target is what a template has deleted.
type Target uint8

// The targets.
const (
	WholeKey  Target = iota // the key that it names
	HashField               // one field of a hash
	TagSet                  // the keys that a set lists
)

// targetWords are part of a template's stored ID.
var targetWords = [...]string{WholeKey: " ", HashField: " hash ", TagSet: " tag "}

// fieldJoint stands between a hash's key and its field, so that the two are shown and matched as one text.
const fieldJoint = " field "

func parseTag(text string) (*Template, error) {
	t, err := ParseTemplate(text)
	if err == nil {
		t.Target = TagSet
	}
	return t, err
}

func parseHashField(texts HashFieldRule) (*Template, error) {
	if texts.Key == "" || texts.Field == "" {
		return nil, fmt.Errorf(`a hash field needs both a key and a field, and has %q and %q; `+
			`fix: write it as {key: "user:names", field: "{id}"}`, texts.Key, texts.Field)
	}
	hash, err := ParseTemplate(texts.Key)
	if err != nil {
		return nil, err
	}
	field, err := parseText(texts.Field)
	if err != nil {
		return nil, err
	}
	t := &Template{
		Text: texts.Key + fieldJoint + texts.Field, Prefix: hash.Prefix, Target: HashField,
		Placeholders: slices.Concat(hash.Placeholders, field.Placeholders), hash: hash, field: field, separator: hash.separator,
	}
	if hash.whole = t; len(hash.Placeholders) == 0 {
		t.Prefix += fieldJoint + field.Prefix
	} else {
		t.Placeholders[len(hash.Placeholders)-1].suffix += fieldJoint + field.Prefix
	}
	return t, nil
}

// keyTemplate returns the template of the Redis key that the target is, or is in.
func (t *Template) keyTemplate() *Template {
	if t.Target == HashField {
		return t.hash
	}
	return t
}

// Example returns work like the template's in the form that the store takes, given a key that it made, or none.
func (t *Template) Example(key string) string {
	key = cmp.Or(key, t.Prefix)
	switch t.Target {
	case HashField:
		key, field, _ := strings.Cut(key, fieldJoint)
		return redisstore.Field(key, field)
	case TagSet:
		return redisstore.Tag(key)
	}
	return key
}

// renderTarget is Render in the form that the store takes.
func (t *Template) renderTarget(dst []byte, row canal.Row) ([]byte, canal.ValueState) {
	text, state := t.Render(dst, row)
	switch {
	case state != canal.Known:
		return dst, state
	case bytes.HasPrefix(text[len(dst):], []byte(mark.Prefix)): // A row's value must not reach the daemon's own keys.
		return dst, canal.Null
	case t.Target == HashField:
		key, _ := t.hash.Render(nil, row)
		field, _ := t.field.Render(nil, row)
		return append(dst, redisstore.Field(string(key), string(field))...), state
	case t.Target == TagSet:
		return append(dst, redisstore.Tag(string(text[len(dst):]))...), state
	}
	return text, state
}

// targetOf is renderTarget for a text of each placeholder.
func (t *Template) targetOf(texts [][]byte) (target string, ok bool) {
	key := t.keyTemplate().join(texts)
	switch t.Target {
	case HashField:
		target = redisstore.Field(key, t.field.join(texts[len(t.hash.Placeholders):]))
	case TagSet:
		target = redisstore.Tag(key)
	default:
		target = key
	}
	return target, !strings.HasPrefix(key, mark.Prefix)
}

func (t *Template) join(texts [][]byte) string {
	key := []byte(t.Prefix)
	for i, p := range t.Placeholders {
		key = append(append(key, texts[i]...), p.suffix...)
	}
	return string(key)
}

// matchText returns what a [Matcher] takes for a target in the store's form.
func matchText(target string) string {
	if key, field, ok := redisstore.CutField(target); ok {
		return key + fieldJoint + field
	}
	return redisstore.KeyOf(target)
}
