package canal

import (
	"bytes"
	"database/sql"
	"errors"
	"slices"
	"unicode/utf8"

	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/cachecanal/cachecanal/canal/internal/ddl"
	"github.com/cachecanal/cachecanal/canal/internal/wire"
)

func (r *reader) readQuery(kind replication.EventType, body []byte) error {
	if kind == replication.EXECUTE_LOAD_QUERY_EVENT {
		r.doubt(Doubt{AllWatches, CauseStatement, "LOAD DATA was logged as a statement"})
		return r.endStatement()
	}
	var query wire.Query
	if err := query.Parse(kind, body); err != nil {
		return err
	}
	if bytes.HasPrefix(query.Text, []byte("ROLLBACK")) {
		// Rows that were undone are in the log, to keep those of a table without transactions.
		_ = r.add(func(batch *Batch) error { // As in doubt.
			r.rows.noteGap(batch, errUnlogged)
			return nil
		})
	}
	switch string(query.Text) {
	case "BEGIN":
		r.txn.open, r.txn.Explicit = true, true
		return nil
	case "COMMIT", "ROLLBACK":
		// Rows before a ROLLBACK are there because a table without transactions kept them.
		return r.commit()
	}
	if r.txn.Void {
		return r.endStatement()
	}
	return r.readStatement(&query)
}

func (r *reader) readStatement(query *wire.Query) error {
	mode, collation := query.SessionSettings()
	logged, session := query.Text, ddl.Session{Database: string(query.Database), Mode: mode, MySQL: !r.conn.mariaDB}
	text, readable, err := r.toUTF8(logged, collation)
	if err != nil {
		return err
	}
	s := ddl.Classify(string(text), session)
	if s.Effect == ddl.XA {
		return r.readXA(s)
	}
	if !readable && s.Effect != ddl.NoEffect {
		s.Effect = ddl.UnknownEffect
	}
	// What the server writes in a client's name, such as the CREATE of CREATE ... SELECT, may be UTF-8 regardless.
	if !bytes.Equal(text, logged) && utf8.Valid(logged) {
		if other := ddl.Classify(string(logged), session); other.Effect == s.Effect && !slices.Equal(other.Tables, s.Tables) {
			if err := r.tracker.apply(other); err != nil {
				return err
			}
		}
	}
	if err := r.tracker.apply(s); err != nil {
		return err
	}
	r.txn.Explicit = r.txn.Explicit || s.OpensTransaction()
	return r.endStatement()
}

// toUTF8 converts a statement from its client's character set, in which its table names are written.
func (r *reader) toUTF8(text []byte, collation int) (_ []byte, ok bool, err error) {
	if !slices.ContainsFunc(text, func(c byte) bool { return c >= utf8.RuneSelf }) {
		return text, true, nil
	}
	charset, known := r.clientCharsets[collation]
	if !known {
		charset, err = r.conn.value(r.ctx, "SELECT CHARACTER_SET_NAME FROM information_schema.COLLATIONS WHERE ID = ?", collation)
		if errors.Is(err, sql.ErrNoRows) {
			// MariaDB leaves its UCA 14 collations, which are all for Unicode, out of that table.
			charset, err = "utf8mb4", nil
		}
		if err != nil {
			return nil, false, err
		}
		r.clientCharsets[collation] = charset
	}
	converted, ok, err := r.rows.text.Charsets.AppendUTF8(nil, charset, text)
	if !ok {
		return text, false, err
	}
	return converted, true, nil
}
