// Package ddl reads SQL text: what a logged statement may have done, and how the server describes a table.
// It needs no server.
package ddl

import (
	"slices"
	"strings"

	"github.com/cachecanal/cachecanal/internal/text"

	"github.com/cachecanal/cachecanal/canal/internal/schema"
)

// Effect is what a logged statement may have done.
type Effect uint8

// The effects.
const (
	// UnknownEffect may have changed any table. Whatever is not recognised has it.
	UnknownEffect Effect = iota
	NoEffect
	// KeepsRows is DDL that keeps every row of one table, and changes only the columns that its edits name.
	KeepsRows
	CreatesTable
	ChangesValues
	DropsDatabase
	// WritesRows is an INSERT, REPLACE, UPDATE or DELETE on one table, which may be a view or have triggers.
	WritesRows
	// ChangesCode creates, changes or drops a trigger, a view or a routine.
	ChangesCode
	// XA starts, prepares or ends an XA transaction.
	XA
)

// Statement is what could be told from a logged statement.
type Statement struct {
	Effect   Effect
	Verb     string
	Tables   []schema.TableName
	Database string // for DropsDatabase

	// whole has all its tokens.
	whole parser
	edits []columnEdit
	// bounds are those of the partitions that it defines.
	bounds            schema.Bounds
	reorganizesRanges bool
	// addsForeignKey and droppedConstraints tell of changes to what cascades.
	addsForeignKey     bool
	droppedConstraints []string
	// addsIndex is set when the table may have gained a hidden column.
	addsIndex bool
}

// Session is what decides how a statement is read.
type Session struct {
	// Database is the default one, and Mode the sql_mode.
	Database string
	Mode     int
	MySQL    bool
}

// Classify finds a statement's verb and tables.
func Classify(sql string, session Session) Statement {
	mode := session.Mode &^ modeNotMariaDB
	if session.MySQL {
		mode |= modeNotMariaDB
	}
	p, database := *newParser(sql, mode), session.Database
	whole := p
	if p.accept("SET", "STATEMENT") {
		p.until("FOR")
	}
	verb := p.next()
	var s Statement
	switch {
	case verb.is("GRANT", "REVOKE", "FLUSH", "SAVEPOINT", "RELEASE", "ROLLBACK", "OPTIMIZE", "INSTALL", "UNINSTALL"),
		verb.is("ANALYZE") && p.peek().is("TABLE", "TABLES"), // MariaDB's ANALYZE UPDATE runs the update.
		verb.is("SET") && p.peek().is("PASSWORD", "DEFAULT"),
		verb.is("RENAME") && p.peek().is("USER"),
		verb.kind == tokenEnd:
		s.Effect = NoEffect
	case whole.peek().is("XA"):
		s.Effect = XA
	case verb.is("INSERT", "REPLACE", "UPDATE", "DELETE"):
		s = classifyWrite(verb, &p, database)
	case verb.is("TRUNCATE", "REPAIR", "RENAME"):
		// TRUNCATE needs no keyword, and a table may be called "tables".
		if !p.accept("TABLE") && !verb.is("TRUNCATE") {
			p.accept("TABLES")
		}
		s = tableList(&p, database)
	case verb.is("CREATE", "ALTER", "DROP") && !p.cutShort:
		s = classifyDDL(verb, &p, database)
	}
	if verb.kind == tokenWord {
		s.Verb = verb.text
	}
	s.whole = whole
	return s
}

// XA returns the second word of an XA statement, in upper case, and its XID as "gtrid,bqual,format".
func (s Statement) XA() (verb, xid string) {
	p := s.whole
	p.next()
	verb = strings.ToUpper(p.next().text)
	// Both servers write the XID as X'gtrid',X'bqual',format.
	var parts []string
	for _, part := range p.split() {
		part.accept("X")
		parts = append(parts, strings.ToLower(part.next().text))
	}
	return verb, strings.Join(parts, ",")
}

// OpensTransaction is true for the CREATE that MySQL logs before the rows of a CREATE TABLE ... SELECT.
func (s Statement) OpensTransaction() bool {
	end := parser{tokens: s.whole.tokens[max(len(s.whole.tokens)-2, 0):]}
	return s.Effect == CreatesTable && end.accept("START", "TRANSACTION")
}

// MayMention reports whether the statement has one of these lower-case names, or is too long to tell.
func (s Statement) MayMention(names map[string]bool) bool {
	return s.whole.cutShort ||
		slices.ContainsFunc(s.whole.tokens, func(t token) bool { return t.isName() && names[strings.ToLower(t.text)] })
}

func naming(e Effect, p *parser, database string) Statement {
	name, ok := p.tableName(database)
	if !ok {
		return Statement{}
	}
	return Statement{Effect: e, Tables: []schema.TableName{name}}
}

func classifyWrite(verb token, p *parser, database string) Statement {
	p.skip("LOW_PRIORITY", "HIGH_PRIORITY", "DELAYED", "IGNORE", "INTO")
	if verb.is("DELETE") {
		p.skip("LOW_PRIORITY", "QUICK", "IGNORE")
		if !p.accept("FROM") {
			return Statement{}
		}
	}
	s := naming(WritesRows, p, database)
	rest := *p
	if verb.is("UPDATE") && rest.until("SET").has(",", "JOIN", "STRAIGHT_JOIN") ||
		verb.is("DELETE") && rest.until("WHERE").has(",", "USING") {
		return Statement{}
	}
	return s
}

// tableList reads "a, b" and "a TO b, c TO d".
func tableList(p *parser, database string) Statement {
	s := Statement{Effect: ChangesValues}
	p.accept("IF", "EXISTS")
	if p.done() {
		return Statement{}
	}
	for _, item := range p.split() {
		for more := true; more; more = item.skipTo("TO") {
			name, ok := item.tableName(database)
			if !ok {
				return Statement{}
			}
			s.Tables = append(s.Tables, name)
		}
	}
	return s
}

func classifyDDL(verb token, p *parser, database string) Statement {
	replaces := p.accept("OR", "REPLACE")
	// With IGNORE, MariaDB deletes the rows that a new unique key would refuse.
	p.skip("ONLINE", "OFFLINE")
	ignores := p.skip("IGNORE")
	p.skip("ONLINE", "OFFLINE", "UNIQUE", "FULLTEXT", "SPATIAL", "VECTOR")
	temporary := p.accept("TEMPORARY")
	switch object := p.next(); {
	case object.is("TABLE", "TABLES") && verb.is("CREATE"):
		return classifyCreateTable(p, database, temporary, replaces)
	case temporary:
		return Statement{Effect: NoEffect}
	case object.is("TABLE", "TABLES") && verb.is("DROP"):
		return tableList(p, database)
	case object.is("TABLE"):
		return classifyAlter(p, database, ignores)
	case object.is("INDEX"):
		p.accept("IF", "EXISTS")
		dropsPrimaryKey := verb.is("DROP") && text.ContainsFold([]string{"PRIMARY"}, p.peek().text)
		p.skipTo("ON")
		if ignores || dropsPrimaryKey {
			return naming(ChangesValues, p, database)
		}
		s := naming(KeepsRows, p, database)
		s.addsIndex = verb.is("CREATE")
		return s
	case object.is("DATABASE", "SCHEMA") && (verb.is("DROP") || replaces):
		p.accept("IF", "EXISTS")
		return Statement{Effect: DropsDatabase, Database: p.next().text}
	case object.is("TRIGGER", "VIEW", "FUNCTION", "PROCEDURE", "PACKAGE", "AGGREGATE", "DEFINER", "ALGORITHM", "SQL", "JSON"):
		return classifyCode(verb, object, p, database)
	case object.is("DATABASE", "SCHEMA", "USER", "ROLE", "EVENT", "SERVER", "SEQUENCE", "TABLESPACE", "UNDO", "LOGFILE",
		"INSTANCE", "RESOURCE", "REFERENCE", "LIBRARY"):
		return Statement{Effect: NoEffect}
	}
	return Statement{}
}

func classifyCreateTable(p *parser, database string, temporary, replaces bool) Statement {
	p.accept("IF", "NOT", "EXISTS")
	s := naming(CreatesTable, p, database)
	switch {
	// In row format the SELECT is logged as rows. Here it was not, and it may call a function that writes.
	case p.has("SELECT", "TABLE") || valuesFollow(*p):
		return Statement{}
	case temporary:
		return Statement{Effect: NoEffect}
	case replaces && s.Effect == CreatesTable:
		s.Effect = ChangesValues
	}
	return s
}

// valuesFollow reports whether a CREATE TABLE takes its rows from a VALUES list. Partitions use the word too.
func valuesFollow(p parser) bool {
	for p.skipTo("VALUES") {
		if !p.peek().is("LESS", "IN") {
			return true
		}
	}
	return false
}
