package redisstore

import (
	"strconv"
	"strings"

	"github.com/cachecanal/cachecanal/internal/mark"
	"github.com/cachecanal/cachecanal/internal/text"
)

// Wherever keys are deleted, queued or retried, two other kinds of work can stand in their place. They have the
// daemon's own prefix, which no rule's key has, and are part of the stored form of a retry job.
const (
	fieldPrefix = mark.Prefix + "field:"
	tagPrefix   = mark.Prefix + "tag:"
)

// Field returns what to give [Store.Delete] to have one field of a hash deleted.
func Field(key, field string) string { return fieldPrefix + strconv.Itoa(len(key)) + ":" + key + field }

// Tag returns what to give [Store.Delete] to have every key that a set lists deleted.
func Tag(key string) string { return tagPrefix + key }

// CutField returns the parts of a [Field].
func CutField(target string) (key, field string, ok bool) {
	rest, ok := strings.CutPrefix(target, fieldPrefix)
	if !ok {
		return "", "", false
	}
	digits, rest, _ := strings.Cut(rest, ":")
	length, err := strconv.Atoi(digits)
	if err != nil || length < 0 || length > len(rest) {
		return "", "", false
	}
	return rest[:length], rest[length:], true
}

// KeyOf returns the Redis key that a key, a [Field] or a [Tag] is about.
func KeyOf(target string) string {
	if key, _, ok := CutField(target); ok {
		return key
	}
	return strings.TrimPrefix(target, tagPrefix)
}

// Describe puts a key, a [Field] or a [Tag] into words that are safe to print.
func Describe(target string) string {
	if key, field, ok := CutField(target); ok {
		return text.Key(key) + " field " + text.Key(field)
	}
	if key, ok := strings.CutPrefix(target, tagPrefix); ok {
		return "the keys tagged " + text.Key(key)
	}
	return text.Key(target)
}

// commandsFor returns the kinds of command that deleting a key, a [Field] or a [Tag] takes.
func commandsFor(target string) [][]any {
	if key, field, ok := CutField(target); ok {
		return [][]any{{"hdel", key, field}, {"hscan", key, 0}}
	}
	if key, ok := strings.CutPrefix(target, tagPrefix); ok {
		return [][]any{{"sscan", key, 0}, {"srem", key, ""}}
	}
	return [][]any{{"unlink", target}}
}

func isOwn(key string) bool { return strings.HasPrefix(key, mark.Prefix) }

func isTag(target string) bool { return strings.HasPrefix(target, tagPrefix) }
