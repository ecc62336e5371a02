package audit

import (
	"context"
	"database/sql"
	"errors"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/go-sql-driver/mysql"
	"github.com/redis/go-redis/v9"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/invalidator"
	"github.com/cachecanal/cachecanal/invalidator/redisstore"
	"github.com/cachecanal/cachecanal/strategies"
)

// Examiner returns what a sweep uses to tell the copy of a deleted row from someone else's key. It is for one
// goroutine at a time.
func Examiner(cache *redisstore.Store, source *canal.Source, verify map[*invalidator.Template]Verify) invalidator.Examiner {
	a := &Auditor{Config: Config{Cache: cache, Source: source}}
	return func(ctx context.Context, master string, tables []*canal.Table, candidates []invalidator.Candidate) ([]invalidator.Evidence, error) {
		template := candidates[0].Matches[0].Template
		p := &plan{Verify: verify[template], template: template, oneRow: true}
		for _, table := range tables {
			p.tables = append(p.tables, p.planTable(table))
		}
		if p.Query != "" {
			p.sql, p.parameters, _ = p.statement(template) // The configuration has been validated.
		}
		targets := make([]Target, len(candidates))
		for i, candidate := range candidates {
			targets[i] = Target{candidate.Target, master}
		}
		var found []invalidator.Evidence
		err := a.inChunks(ctx, targets, func(entries []*entry) error {
			for _, e := range entries {
				evidence, err := a.examine(ctx, p, e, candidates[len(found)].Matches)
				if found = append(found, evidence); err != nil {
					return err
				}
			}
			return nil
		})
		return found, err
	}
}

func (a *Auditor) examine(ctx context.Context, p *plan, e *entry, matches []invalidator.Match) (found invalidator.Evidence, err error) {
	if e.kind == kindNone {
		return found, nil
	}
	q := newQuestion(p, e)
	q.matches = matches
	found = invalidator.Evidence{Encoding: encodingOf(e), Miss: q.miss}
	switch {
	case strategies.KindOf(e.text) == strategies.KindLease: // Its holder may have read the row before it went.
		found.Copy, found.Miss = true, true
	case p.template.Target == invalidator.TagSet:
		found.Copy, err = a.listsKeys(ctx, e)
	case q.miss, q.reason != "":
	case p.Query != "" && len(p.tables) > 0 && p.misfit(p.tables[0].Table) == nil:
		found.Copy, err = a.fitsQuery(ctx, q)
	default:
		found.Copy = q.isCopy()
	}
	return found, err
}

var phpSerialized = regexp.MustCompile(`^[aOCs]:\d+:`)

func encodingOf(e *entry) string {
	decoded, isJSON := value{formBare, e.text}.asJSON()
	switch {
	case e.kind != "string":
		return e.kind
	case e.tooLarge():
		return "large string"
	case isJSON && decoded.form == formNumber:
		return "number"
	case isJSON && decoded.form == formNested:
		return map[byte]string{'{': "JSON object", '[': "JSON array"}[decoded.text[0]]
	case phpSerialized.MatchString(e.text):
		return "serialised PHP"
	case !utf8.ValidString(e.text) || strings.ContainsFunc(e.text, func(r rune) bool { return unicode.IsControl(r) && !unicode.IsSpace(r) }):
		return "binary"
	}
	return "text"
}

// listsKeys reports whether a set has a member that is a key. Emptying any other would delete nothing stale.
func (a *Auditor) listsKeys(ctx context.Context, e *entry) (lists bool, _ error) {
	if e.kind != "set" || e.tooLarge() {
		return e.kind == "set", nil
	}
	members, err := a.Targets(ctx, e.elements...)
	if err != nil {
		return false, err
	}
	entries, err := a.locate(ctx, members)
	if err != nil {
		return false, err
	}
	err = a.ask(ctx, entries,
		func(e *entry) []any { return []any{"type", e.Key} },
		func(_ *entry, reply *redis.Cmd) { lists = lists || reply.Val() != kindNone })
	if redis.IsPermissionError(err) { // The members are no keys of this account's.
		return false, nil
	}
	return lists, err
}

// isCopy reports whether the value is shaped like a row of the template's tables, or is what verify.column holds.
func (q *question) isCopy() bool {
	if q.Column != "" {
		return q.single && len(q.tables) > 0 && q.tables[0].Column(q.Column) != nil && q.plausible(q.value) && q.fitsColumn()
	}
	fields, isObject := q.object()
	if !isObject {
		return q.single && q.mentionsItsRow()
	}
	// A value that says which row it is settles the matter: a session can hold its user's whole row.
	if says, agrees := q.namesItsRow(fields); says {
		return agrees
	}
	return slices.ContainsFunc(q.tables, func(table *tablePlan) bool {
		columns := 0
		for _, f := range fields {
			if table.names.column(f.name) != noColumn {
				columns++
			}
		}
		return 2*columns > len(fields)
	})
}

// fitsColumn reports whether verify.column could have stored the text.
func (q *question) fitsColumn() bool {
	column, text := q.tables[0].Column(q.Column), q.value.text
	if decoded, ok := q.asJSON(); ok && decoded.form == formString {
		text = decoded.text
	}
	switch column.Kind() {
	case canal.KindEnum:
		return slices.ContainsFunc(column.Labels, func(label string) bool { return strings.EqualFold(label, text) })
	case canal.KindText:
		// Text says little. Where the key does not look foreign, a number is more likely a counter beside the copies.
		_, isNumber := canonicalNumber(text)
		return utf8.RuneCountInString(text) <= column.MaxCharacters() && (!isNumber || q.doubtful())
	}
	return true
}

// namesItsRow reports whether the fields have a column whose text is in the key, and whether all such agree with it.
func (q *question) namesItsRow(fields []field) (says, agrees bool) {
	columns := make([]canal.Column, len(q.template.Placeholders))
	for i, p := range q.template.Placeholders {
		columns[i].Name = p.Column
	}
	names := newNamer(columns, q.Verify)
	for _, match := range q.matches {
		agrees = true
		for _, f := range fields {
			if i := names.column(f.name); i >= 0 && match.Values[i].State == canal.Known {
				says, agrees = true, agrees && sameSpelling(f.text, string(match.Values[i].Text))
			}
		}
		if agrees {
			break
		}
	}
	return says, says && agrees
}

func sameSpelling(a, b string) bool {
	x, isNumber := canonicalNumber(a)
	y, _ := canonicalNumber(b)
	return fold(a) == fold(b) || isNumber && x == y && strings.Trim(b, "-.0123456789") == ""
}

// mentionsItsRow is for a value in an encoding that cannot be read. A serialised row has the names of the key's
// columns in it, and their values.
func (q *question) mentionsItsRow() bool {
	text := fold(q.value.text)
	return slices.ContainsFunc(q.matches, func(m invalidator.Match) bool {
		for i, p := range m.Template.Placeholders {
			if !strings.Contains(text, fold(p.Column)) || !strings.Contains(text, fold(string(m.Values[i].Text))) {
				return false
			}
		}
		return true
	})
}

// fitsQuery reports whether the value has the shape of verify.query's result.
func (a *Auditor) fitsQuery(ctx context.Context, q *question) (fits bool, err error) {
	if q.columns == nil {
		err = a.readOnly(ctx, q.plan, func(tx *sql.Tx) error {
			r, err := q.query(ctx, tx, q.matches[0])
			q.columns = r.columns
			return err
		})
		if errors.As(err, new(*mysql.MySQLError)) { // A query that a migration broke must not stop the sweep.
			return q.isCopy(), nil
		} else if err != nil {
			return false, err
		}
	}
	s := shaper{newNamer(q.columns, q.Verify), q.columns}
	records, ok := s.many(q.content)
	if one, isOne := s.one(q.content); isOne {
		records, ok = []record{one}, true
	}
	return ok && !slices.ContainsFunc(records, func(r record) bool {
		return q.compareRecord(result{columns: q.columns}, r, s.zeros()).reason != ""
	}), nil
}
