package audit

import (
	"context"
	"slices"

	"github.com/cachecanal/cachecanal/internal/text"
	"github.com/cachecanal/cachecanal/invalidator/keyrows"
	"github.com/cachecanal/cachecanal/report/internal/decode"
)

// allowForPages is for a table rule's key with {*}. That may be a version, under which the value is the row's copy, or
// it may number the pages of something that the row has.
func (in *inquiry) allowForPages() {
	if in.miss && len(in.wrong) > 0 { // A page can be empty.
		in.answer = answer{reason: reasonNotCopy}
	}
	if in.miss || !in.compared {
		return
	}
	table, traced := in.boundTo, in.template.TracedColumns()
	isRow := table.isRow(in.fields)
	holdsKey := len(traced) > 0 && !slices.ContainsFunc(traced, func(name string) bool {
		return !slices.ContainsFunc(in.fields, func(f decode.Field) bool { return table.names.column(f.Name) == table.ColumnIndex(name) })
	})
	if says, agrees := in.namesItsRow(in.fields); says && !agrees || !isRow && !holdsKey {
		in.answer = answer{reason: reasonNotCopy}
		return
	}
	for _, name := range in.right {
		in.agreed = append(in.agreed, claim{part: name})
	}
	for i, d := range in.wrong {
		if !isRow || !holdsKey && d.Field != rowIsGone {
			in.wrong[i].claim = claim{part: d.Field, guess: !isRow || !in.oneRow}
		}
	}
	if !isRow {
		in.reason = reasonNotCopy
	}
}

// allowForWhere withdraws the verdicts that rest on rows whose changes the rule does not follow. The application may
// cache those rows, or take them to be missing.
func (p *plan) allowForWhere(ctx context.Context, inquiries []*inquiry) error {
	rule := p.template.Rule
	if rule.Where == "" {
		return nil
	}
	var misses, copies []*inquiry
	for _, in := range inquiries {
		// The copy of a row from before it stopped passing should have gone.
		outdated := p.oneRow && slices.ContainsFunc(in.pairs, func(f pair) bool {
			return text.ContainsFold(rule.WhereColumns(), in.boundTo.Columns[f.column].Name) &&
				slices.ContainsFunc(in.wrong, func(d Difference) bool { return d.Field == f.Name })
		})
		switch {
		case in.rows == 0, !in.compared, in.undecided && !in.miss, outdated:
		case in.miss:
			misses = append(misses, in)
		case p.oneRow || len(in.wrong) > 0:
			copies = append(copies, in)
		}
	}
	passing, err := p.finder.Where(rule.Where).HaveRows(ctx, keysOf(misses))
	if err != nil {
		return err
	}
	for i, in := range misses {
		in.answer = missAnswer(passing[i])
	}
	failing, err := p.finder.Where("("+rule.Where+"\n) IS NOT TRUE").HaveRows(ctx, keysOf(copies))
	for i, in := range copies {
		if failing[i] {
			in.answer = answer{reason: reasonWhere}
		}
	}
	return err
}

func keysOf(inquiries []*inquiry) []keyrows.Key {
	keys := make([]keyrows.Key, len(inquiries))
	for i, in := range inquiries {
		keys[i] = in.matches
	}
	return keys
}
