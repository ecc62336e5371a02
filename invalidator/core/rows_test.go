package core_test

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const projectRoot = "../.."

var (
	markdown  = regexp.MustCompile("[`*\\[]|\\]\\([^)]*\\)")
	rowLine   = regexp.MustCompile(`(?m)^# Row: (.*)$`)
	testsLine = regexp.MustCompile(`(?m)^# Tested by: (.*)$`)
)

// failureRows returns "HEADING / FIRST CELL" for each row of each table in the manual's page of failures.
func failureRows(t *testing.T) (rows []string) {
	page, err := os.ReadFile(projectRoot + "/docs/failures.md")
	require.NoError(t, err)
	heading, inBody := "", false
	for line := range strings.Lines(markdown.ReplaceAllString(string(page), "")) {
		switch cells := strings.Split(line, "|"); {
		case strings.HasPrefix(line, "#"):
			heading = strings.Trim(line, "# \n")
		case !strings.HasPrefix(line, "|"):
			inBody = false
		case inBody:
			rows = append(rows, heading+" / "+strings.TrimSpace(cells[1]))
		default:
			inBody = strings.Contains(cells[1], "---")
		}
	}
	require.NotEmpty(t, rows)
	return rows
}

// A script names a row by its heading and the start of its first cell. elsewhere.list has those that the core never sees.
func TestEachRowOfTheFailuresPageHasAScript(t *testing.T) {
	rows, covered := failureRows(t), map[string]bool{}
	for path, text := range filesUnder(t, "testdata", "") {
		for _, named := range rowLine.FindAllStringSubmatch(text, -1) {
			found := slices.DeleteFunc(slices.Clone(rows), func(row string) bool { return !strings.HasPrefix(row, named[1]) })
			if assert.Len(t, found, 1, "%s: %q must be the start of one row of docs/failures.md", path, named[1]) {
				covered[found[0]] = true
			}
		}
	}
	for _, row := range rows {
		assert.True(t, covered[row], "a row of docs/failures.md has no script; fix: add one to invalidator/core/testdata, with the line\n# Row: %s", row)
	}
}

func TestTheTestsThatScriptsNameExist(t *testing.T) {
	var code strings.Builder
	for _, text := range filesUnder(t, projectRoot, "_test.go") {
		code.WriteString(text)
	}
	for path, text := range filesUnder(t, "testdata", "") {
		for _, named := range testsLine.FindAllStringSubmatch(text, -1) {
			for name := range strings.FieldsSeq(named[1]) {
				assert.True(t, strings.Contains(code.String(), "\nfunc "+name+"("), "%s names %s, which is not there", path, name)
			}
		}
	}
}
