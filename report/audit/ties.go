package audit

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/invalidator/query"
)

// tie is a run of a result's rows whose order the statement leaves open.
type tie struct {
	// count is the length of the run. rows has more where a LIMIT or an OFFSET cuts it.
	count int
	rows  []canal.Row
}

// tieReach is how many rows past a LIMIT are read to find the end of a tie.
const tieReach = 1000

var limitClause = regexp.MustCompile(`(?i)\bLIMIT\s+(\d+|\?)(?:\s*(,|OFFSET)\s*(\d+|\?))?`)

// limit is a statement's last LIMIT clause, and what comes before it.
type limit struct {
	count, offset int
	head          string
	arguments     []any
}

func lastLimit(text string, arguments []any) limit {
	all := limitClause.FindAllStringSubmatch(text, -1)
	if len(all) == 0 {
		return limit{} // The server refuses what is added to no head.
	}
	clause := all[len(all)-1]
	kept := max(len(arguments)-strings.Count(clause[0], "?"), 0)
	var numbers [2]int
	rest := arguments[kept:]
	for i, written := range []string{clause[1], clause[3]} {
		if written == "?" && len(rest) > 0 {
			written, rest = fmt.Sprint(rest[0]), rest[1:]
		}
		numbers[i], _ = strconv.Atoi(written)
	}
	if clause[2] == "," {
		slices.Reverse(numbers[:])
	}
	return limit{numbers[0], numbers[1], text[:strings.LastIndex(text, clause[0])], arguments[:kept]}
}

// harmlessLimit matches the text before a LIMIT that cuts no tie that matters: one after an id, or in an EXISTS.
var harmlessLimit = regexp.MustCompile("(?i)(\\bORDER\\s+BY\\b[^()]*id`?(\\s+(ASC|DESC))?|\\bEXISTS\\s*\\(([^()]|\\([^()]*\\))*)\\s+$")

// cutsInnerTies reports whether a subquery's LIMIT may choose among rows that sort alike.
func cutsInnerTies(s query.Statement) bool {
	inner := limitClause.FindAllStringIndex(s.Text, -1)
	if s.Limited && len(inner) > 0 {
		inner = inner[:len(inner)-1]
	}
	return slices.ContainsFunc(inner, func(at []int) bool { return !harmlessLimit.MatchString(s.Text[:at[0]]) })
}

// findTies runs the statement twice more, sorted further by all its columns: upwards, and downwards. A tie ends
// wherever the two have given the same rows so far.
func (s *session) findTies(ctx context.Context, statement statement, arguments []any, r result) []tie {
	l := limit{head: statement.text, arguments: arguments}
	if statement.limited {
		l = lastLimit(statement.text, arguments)
	}
	joint, end := "\nORDER BY ", l.offset+len(r.rows)
	if end > maxElements {
		return nil
	}
	if statement.ordered {
		joint = "\n, "
	}
	var ways [2][]canal.Row
	for way, direction := range []string{"ASC", "DESC"} {
		terms := make([]string, len(r.columns))
		for i := range terms {
			terms[i] = fmt.Sprint(i+1, " ", direction)
		}
		sorted, err := s.query(ctx, fmt.Sprintf("%s%s%s LIMIT %d", l.head, joint, strings.Join(terms, ", "), end+tieReach), l.arguments)
		if err != nil && !isRefusal(err) {
			s.lost = err
		}
		if err != nil {
			return nil
		}
		ways[way] = sorted.rows
	}
	return tiesIn(ways[0], ways[1], l.offset, end)
}

// tiesIn returns the ties of the rows from one place up to another, or nil if the last one does not end.
func tiesIn(up, down []canal.Row, from, to int) []tie {
	ties, start, surplus := []tie{}, 0, map[string]int{}
	count := func(row canal.Row, step int) {
		id := fmt.Sprint(row)
		surplus[id] += step
		if surplus[id] == 0 {
			delete(surplus, id)
		}
	}
	for i := 0; i < min(len(up), len(down)) && start < to; i++ {
		count(up[i], 1)
		count(down[i], -1)
		if len(surplus) > 0 {
			continue
		}
		if inside := min(i+1, to) - max(start, from); inside > 0 {
			ties = append(ties, tie{inside, up[start : i+1]})
		}
		start = i + 1
	}
	if start < to && from < to {
		return nil
	}
	return ties
}

// isCertain reports whether the statement could have given no other rows.
func (r result) isCertain() bool {
	if !r.limited {
		return true
	}
	ties := r.ties()
	return ties != nil && !slices.ContainsFunc(ties, func(t tie) bool { return t.count < len(t.rows) })
}
