package query

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/cachecanal/cachecanal/internal/text"
)

// People copy a placeholder from the template with its filters.
const placeholderSyntax = `\{\s*(\pN*[\pL_$][\pL\pN_$ -]*?)\s*(?:\|[^{}]*)?\}`

var (
	placeholder = regexp.MustCompile(placeholderSyntax)
	// unicodeClass is part of a regular expression, as in \p{L}.
	unicodeClass = regexp.MustCompile(`\\[pPxN]\{[^{}]*\}`)
	// token finds the parts of a statement that mark treats specially, and those that hide such parts.
	token = regexp.MustCompile(`(?is)'(?:[^'\\]|\\.|'')*'|"(?:[^"\\]|\\.|"")*"|` + "`[^`]*`" +
		`|/\*.*?\*/|(?:--(?:[ \t\r]|(?m:$))|#)[^\n]*|\{[^{}]*\}|\?|%(?:\(\w+\))?[sd]\b|:\w+` +
		"|\\bFOR\\s+(?:UPDATE|SHARE)\\b(?:\\s+OF\\s+[\\w`.]+(?:\\s*,\\s*[\\w`.]+)*)?(?:\\s+(?:NOWAIT|SKIP\\s+LOCKED|WAIT\\s+\\d+))?" +
		`|\bLOCK\s+IN\s+SHARE\s+MODE\b`)
)

// marked is a statement with a ? for each placeholder.
type marked struct {
	text    string
	names   []string
	offsets []int
	// foreign is the first thing that looks like a driver's placeholder. It may be valid SQL, as in n %d.
	foreign string
	// runsComment is set if it keeps a /*! comment, which some servers run.
	runsComment bool
	// commented is the first placeholder in a comment that runs to the end of a line.
	commented string
}

// Placeholders returns a statement with a ? for each {name}, and those names. It leaves out plain comments, locking
// clauses and a last semicolon. The error starts with a verb, whose subject is the statement.
func Placeholders(statement string) (sql string, names []string, _ error) {
	m, err := mark(statement)
	return m.text, m.names, err
}

func mark(statement string) (m marked, _ error) {
	if len(statement) > maxBytes {
		return m, errTooLong
	}
	var out strings.Builder
	done := 0
	statement = strings.TrimSpace(statement)
	for _, at := range token.FindAllStringIndex(statement, -1) {
		out.WriteString(statement[done:at[0]])
		done = at[1]
		found := statement[at[0]:at[1]]
		switch found[0] {
		case '\'', '"', '{':
			name, err := placeholderIn(found)
			if err != nil {
				return marked{}, err
			} else if name != "" {
				m.names, m.offsets = append(m.names, name), append(m.offsets, out.Len())
				found = "?"
			}
		case '?':
			return marked{}, foreignPlaceholder(found)
		case '%', ':':
			if m.foreign == "" {
				m.foreign = found
			}
		case '`':
		default:
			if strings.HasPrefix(found, "/*!") || strings.HasPrefix(found, "/*M!") {
				m.runsComment = true
				break
			}
			if m.commented == "" && (found[0] == '-' || found[0] == '#') {
				m.commented = placeholder.FindString(found)
			}
			found = " "
		}
		out.WriteString(found)
	}
	m.text = strings.TrimRight(out.String()+statement[done:], "; \t\r\n")
	return m, nil
}

// placeholderIn returns the name in {name} or '{name}', and nothing for any other string.
func placeholderIn(found string) (string, error) {
	inner := found
	if found[0] != '{' {
		inner = found[1 : len(found)-1]
	}
	match := placeholder.FindStringSubmatch(unicodeClass.ReplaceAllString(inner, " "))
	switch {
	case match == nil && found[0] == '{':
		return "", fmt.Errorf("has %s, which is no placeholder; fix: give it a name, as in {id}", text.Key(found))
	case match == nil:
		return "", nil
	case match[0] != inner:
		return "", fmt.Errorf("has {%s} inside a string; fix: join the parts, as in CONCAT('%%', {%[1]s}, '%%')", match[1])
	}
	return match[1], nil
}

func foreignPlaceholder(found string) error {
	name := "id"
	if inner := strings.TrimSuffix(strings.TrimLeft(found, ":%("), ")s"); len(inner) > 1 {
		name = inner
	}
	return fmt.Errorf("has %s for a value; fix: write the key's placeholder there, as in {%s}", found, name)
}
