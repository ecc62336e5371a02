package config

import (
	"regexp"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"
)

var (
	// keyField matches the fields whose text is part of a key.
	keyField = regexp.MustCompile(`^rules\[\d+\]\.(keys|tags|exclude|hash_fields)\[`)
	// foreignPlaceholder matches what stands for a column in a glob, in printf or in init's shapes.
	foreignPlaceholder = regexp.MustCompile(`\*$|:\*:|%[ds]\b|<\w+>(:|$)`)
	// onlyDoubleBraces matches a template that has {{id}} where {id} would be its one placeholder.
	onlyDoubleBraces = regexp.MustCompile(`^[^{}]*\{\{\w+\}\}[^{}]*$`)
)

// checkKeyText refuses a slip that is valid YAML and a valid template, but would name keys that do not exist and so
// leave the real ones stale. The tag !!str says that the text is meant.
func (d *decoder) checkKeyText(field string, node *yaml.Node) {
	text, bare := node.Value, node.Style&(yaml.SingleQuotedStyle|yaml.DoubleQuotedStyle) == 0
	switch {
	case node.Style&yaml.TaggedStyle != 0:
	case bare && strings.IndexAny(text, "“”‘’„") == 0:
		d.fail(field, `%s is in curly quotes, which would be part of the key; fix: use straight ones, as in "user:{id}"`, field)
	case bare && (strings.HasPrefix(text, "-") || strings.ContainsFunc(text, isInvisible)):
		d.fail(field, `%s would be the one text %.80q; fix: write several as ["a:{id}", "b:{id}"], or put it in quotes if it is one`, field, text)
	case strings.Contains(field, ".exclude["):
	case strings.HasPrefix(text, "\u00ac\u00ed\x00"), strings.HasPrefix(strings.ToLower(text), `\xac\xed`):
		d.fail(field, `template %.80q: YAML has no escape for bytes; fix: write a key of Java's as "{bytes|aced000574}{*|2}user:{id}"`, text)
	case foreignPlaceholder.MatchString(text), onlyDoubleBraces.MatchString(text):
		d.fail(field, "template %.80q: *, %%d, <id> and {{id}} are plain text in a key; fix: write a column as {id} and any "+
			"text as {*}, or put !!str before it if the key is spelled so", text)
	}
}

func isInvisible(r rune) bool { return unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) }
