package canal

import (
	"bytes"
	"database/sql"
	"errors"
	"slices"
	"unicode/utf8"

	"github.com/go-mysql-org/go-mysql/replication"
)

func (r *reader) readQuery(kind replication.EventType, body []byte) error {
	if kind == replication.EXECUTE_LOAD_QUERY_EVENT {
		r.doubt(Doubt{AllWatches, CauseStatement, "LOAD DATA was logged as a statement"})
		return r.endStatement()
	}
	c := cursor{data: body}
	c.bytes(8) // the thread and the duration
	databaseSize := c.uint(1)
	c.bytes(2) // the error code
	status := c.bytes(c.uint(2))
	database := c.bytes(databaseSize)
	if c.bytes(1); c.short {
		return errMalformed
	}
	text := c.data
	if kind == replication.MARIADB_QUERY_COMPRESSED_EVENT {
		var err error
		if text, err = inflateMariaDB(text); err != nil {
			return err
		}
	}
	switch string(text) {
	case "BEGIN":
		r.txn.open, r.txn.explicit = true, true
		return nil
	case "COMMIT", "ROLLBACK":
		// Rows before a ROLLBACK are there because a table without transactions kept them.
		return r.commit()
	}
	if r.txn.void {
		return r.endStatement()
	}
	return r.readStatement(text, string(database), status)
}

func (r *reader) readStatement(logged []byte, database string, status []byte) error {
	mode, collation := readSessionSettings(status)
	if !r.conn.mariaDB {
		mode |= modeNotMariaDB
	}
	text, readable, err := r.toUTF8(logged, collation)
	if err != nil {
		return err
	}
	tokens := newParser(string(text), mode)
	if tokens.accept("XA") {
		return r.readXA(tokens)
	}
	s := classify(*tokens, database)
	if !readable && s.effect != noEffect {
		s.effect = unknownEffect
	}
	// What the server writes in a client's name, such as the CREATE of CREATE ... SELECT, may be UTF-8 regardless.
	if !bytes.Equal(text, logged) && utf8.Valid(logged) {
		if other := classify(*newParser(string(logged), mode), database); other.effect == s.effect && !slices.Equal(other.tables, s.tables) {
			if err := r.tracker.apply(other, tokens); err != nil {
				return err
			}
		}
	}
	if err := r.tracker.apply(s, tokens); err != nil {
		return err
	}
	// MySQL logs CREATE TABLE ... SELECT as a CREATE that opens a transaction.
	if end := (parser{tokens: tokens.tokens[max(len(tokens.tokens)-2, 0):]}); s.effect == createsTable && end.accept("START", "TRANSACTION") {
		r.txn.explicit = true
	}
	return r.endStatement()
}

// readSessionSettings returns the sql_mode and the client's collation. Both servers write them near the start.
func readSessionSettings(status []byte) (mode, collation int) {
	const flags, sqlMode, autoIncrement, charset, catalog = 0, 1, 3, 4, 6
	for c := (cursor{data: status}); len(c.data) > 0; {
		switch c.uint(1) {
		case flags, autoIncrement:
			c.bytes(4)
		case sqlMode:
			mode = c.uint(8) & (modeANSIQuotes | modeNoBackslashEscapes)
		case catalog:
			c.bytes(c.uint(1))
		case charset:
			return mode, c.uint(2)
		default:
			return mode, 0
		}
	}
	return mode, 0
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
	converted, ok, err := r.rows.text.charsets.appendUTF8(nil, charset, text)
	if !ok {
		return text, false, err
	}
	return converted, true, nil
}
