package query

import (
	"regexp"
	"strings"
)

// respellings are for the servers' syntax that the parser lacks. The text of each one's first group is replaced by text
// that reads the same columns, and gives as opaque a value.
var respellings = []struct {
	syntax *regexp.Regexp
	with   string
}{
	{regexp.MustCompile("(?i)\\bCOLLATE\\s+(`?\\w+_uca1400_\\w+`?)"), "binary"},
	{regexp.MustCompile(`(?i)\b(USING\s+\w+)\s*\)`), "USING gbk"},
	{regexp.MustCompile(`(?i)\bAS\s+(VARCHAR|NCHAR)\s*[()]`), "CHAR"},
	{regexp.MustCompile(`(?i)\b(JSON_ARRAYAGG)\(`), "GROUP_CONCAT"},
	{regexp.MustCompile(`(?i)\bAS\s+(INTEGER)\s*\)`), "SIGNED"},
	{regexp.MustCompile(`(?i)(\bRETURNING\s+(?:SIGNED|UNSIGNED|CHAR|DECIMAL|DOUBLE|FLOAT|DATE|DATETIME|TIME|YEAR|JSON)(?:\s*\([\d, ]+\))?)\s*\)`), ""},
}

// respelled returns a statement for the parser alone. Strings, quoted names and each placeholder's offset stay as they are.
func respelled(sql string) string {
	out, quoted := []byte(sql), token.FindAllStringIndex(sql, -1)
	for _, r := range respellings {
		next := 0
		for _, at := range r.syntax.FindAllStringSubmatchIndex(sql, -1) {
			for next < len(quoted) && quoted[next][1] <= at[0] {
				next++
			}
			inQuotes := next < len(quoted) && quoted[next][0] <= at[0]
			if spare := at[3] - at[2] - len(r.with); !inQuotes && spare >= 0 {
				copy(out[at[2]:], strings.Repeat(" ", spare)+r.with)
			}
		}
	}
	return string(out)
}
