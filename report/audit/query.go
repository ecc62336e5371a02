package audit

import (
	"context"
	"database/sql"
	"encoding/binary"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/invalidator/rules"
)

// result is what a verify query returned.
type result struct {
	columns []canal.Column
	rows    []canal.Row
	// cut is set if there was more than is compared.
	cut bool
}

// readOnly runs use where a query cannot write, and finds the rule's tables without their database's name.
func (a *Auditor) readOnly(ctx context.Context, p *plan, use func(*sql.Tx) error) error {
	tx, err := a.Source.DB().BeginTx(ctx, &sql.TxOptions{ReadOnly: true, Isolation: sql.LevelReadCommitted})
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	if _, err := tx.ExecContext(ctx, "USE "+canal.QuoteName(p.tables[0].Name.Database)); err != nil {
		return err
	}
	return use(tx)
}

// prepareQuery has the server check the query, without running it.
func (a *Auditor) prepareQuery(ctx context.Context, p *plan) (err error) {
	if p.sql, p.parameters, err = p.Statement(p.template); err != nil {
		return err
	}
	return a.readOnly(ctx, p, func(tx *sql.Tx) error {
		statement, err := tx.PrepareContext(ctx, p.sql)
		if err != nil {
			return err
		}
		return statement.Close()
	})
}

func (a *Auditor) answerFromQuery(ctx context.Context, p *plan, questions []*question) error {
	return a.readOnly(ctx, p, func(tx *sql.Tx) error {
		for _, q := range questions {
			if q.doubtful() {
				q.reason = reasonForeign
				continue
			}
			// A key that splits in several ways is right if it is in any.
			for _, match := range q.matches {
				r, err := p.query(ctx, tx, match)
				if err != nil {
					return fmt.Errorf("run the query for %s: %w", p.template.Text, err)
				}
				a.answered()
				q.answer = q.compareResult(r)
				if q.compared && len(q.wrong) == 0 {
					break
				}
			}
		}
		return nil
	})
}

// argument gives a key's value its column's type, so that the server compares it exactly.
func (p *plan) argument(column *canal.Column, v canal.Value) any {
	text := string(v.Text)
	if v.State != canal.Known {
		return nil
	}
	switch column.Kind() {
	case canal.KindBinary:
		return v.Text
	case canal.KindInteger:
		if n, err := strconv.ParseInt(text, 10, 64); err == nil {
			return n
		} else if n, err := strconv.ParseUint(text, 10, 64); err == nil {
			return n
		}
	case canal.KindTimestamp:
		if t, err := time.ParseInLocation(time.DateTime, text, p.comparer.zone); err == nil {
			return t
		}
	}
	return text
}

func (p *plan) query(ctx context.Context, tx *sql.Tx, match rules.Match) (r result, err error) {
	var arguments []any
	for _, i := range p.parameters {
		arguments = append(arguments, p.argument(p.tables[0].Column(p.template.Placeholders[i].Column), match.Values[i]))
	}
	rows, err := tx.QueryContext(ctx, p.sql, arguments...)
	if err != nil {
		return r, err
	}
	defer rows.Close()
	types, err := rows.ColumnTypes()
	if err != nil {
		return r, err
	}
	cells, pointers := make([]sql.NullString, len(types)), make([]any, len(types))
	for i, t := range types {
		column := canal.Column{Name: t.Name(), Type: strings.TrimPrefix(strings.ToLower(t.DatabaseTypeName()), "unsigned ")}
		r.columns, pointers[i] = append(r.columns, column), &cells[i]
	}
	for bytes := 0; !r.cut && rows.Next(); r.cut = len(r.rows) > maxElements || bytes > maxValueBytes {
		if err := rows.Scan(pointers...); err != nil {
			return r, err
		}
		row := make(canal.Row, len(cells))
		for i, cell := range cells {
			if r.columns[i].Type == "bit" {
				cell.String = strconv.FormatUint(binary.BigEndian.Uint64(slices.Concat(make([]byte, 8), []byte(cell.String))[len(cell.String):]), 10)
			}
			row[i].State, bytes = canal.Null, bytes+len(cell.String)
			if cell.Valid {
				row[i] = canal.Value{State: canal.Known, Text: []byte(cell.String)}
			}
		}
		r.rows = append(r.rows, row)
	}
	return r, rows.Err()
}
