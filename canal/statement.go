package canal

import "github.com/cachecanal/cachecanal/internal/text"

// effect is what a logged statement may have done.
type effect uint8

const (
	// unknownEffect may have changed any table. Whatever is not recognised has it.
	unknownEffect effect = iota
	noEffect
	// keepsRows is DDL that keeps every row of one table, and changes only the columns that its edits name.
	keepsRows
	createsTable
	changesValues
	dropsDatabase
	// writesRows is an INSERT, REPLACE, UPDATE or DELETE on one table, which may be a view or have triggers.
	writesRows
	// changesCode creates, changes or drops a trigger, a view or a routine.
	changesCode
)

type statement struct {
	effect   effect
	verb     string
	tables   []TableName
	database string // for dropsDatabase
	edits    []columnEdit
	// bounds are those of the partitions that it defines.
	bounds            Bounds
	reorganizesRanges bool
	// addsForeignKey and droppedConstraints tell of changes to what cascades.
	addsForeignKey     bool
	droppedConstraints []string
	// addsIndex is set when the table may have gained a hidden column.
	addsIndex bool
}

// classify finds a statement's verb and tables. database is the session's default.
func classify(p parser, database string) statement {
	if p.accept("SET", "STATEMENT") {
		p.until("FOR")
	}
	verb := p.next()
	var s statement
	switch {
	case verb.is("GRANT", "REVOKE", "FLUSH", "SAVEPOINT", "RELEASE", "ROLLBACK", "OPTIMIZE", "INSTALL", "UNINSTALL"),
		verb.is("ANALYZE") && p.peek().is("TABLE", "TABLES"), // MariaDB's ANALYZE UPDATE runs the update.
		verb.is("SET") && p.peek().is("PASSWORD", "DEFAULT"),
		verb.is("RENAME") && p.peek().is("USER"),
		verb.kind == tokenEnd:
		s.effect = noEffect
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
		s.verb = verb.text
	}
	return s
}

func naming(e effect, p *parser, database string) statement {
	name, ok := p.tableName(database)
	if !ok {
		return statement{}
	}
	return statement{effect: e, tables: []TableName{name}}
}

func classifyWrite(verb token, p *parser, database string) statement {
	p.skip("LOW_PRIORITY", "HIGH_PRIORITY", "DELAYED", "IGNORE", "INTO")
	if verb.is("DELETE") {
		if p.skip("LOW_PRIORITY", "QUICK", "IGNORE"); !p.accept("FROM") {
			return statement{}
		}
	}
	s := naming(writesRows, p, database)
	rest := *p
	if verb.is("UPDATE") && rest.until("SET").has(",", "JOIN", "STRAIGHT_JOIN") ||
		verb.is("DELETE") && rest.until("WHERE").has(",", "USING") {
		return statement{}
	}
	return s
}

// tableList reads "a, b" and "a TO b, c TO d".
func tableList(p *parser, database string) statement {
	s := statement{effect: changesValues}
	if p.accept("IF", "EXISTS"); p.done() {
		return statement{}
	}
	for _, item := range p.split() {
		for more := true; more; more = item.skipTo("TO") {
			name, ok := item.tableName(database)
			if !ok {
				return statement{}
			}
			s.tables = append(s.tables, name)
		}
	}
	return s
}

func classifyDDL(verb token, p *parser, database string) statement {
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
		return statement{effect: noEffect}
	case object.is("TABLE", "TABLES") && verb.is("DROP"):
		return tableList(p, database)
	case object.is("TABLE"):
		return classifyAlter(p, database, ignores)
	case object.is("INDEX"):
		p.accept("IF", "EXISTS")
		dropsPrimaryKey := verb.is("DROP") && text.ContainsFold([]string{"PRIMARY"}, p.peek().text)
		p.skipTo("ON")
		if ignores || dropsPrimaryKey {
			return naming(changesValues, p, database)
		}
		s := naming(keepsRows, p, database)
		s.addsIndex = verb.is("CREATE")
		return s
	case object.is("DATABASE", "SCHEMA") && (verb.is("DROP") || replaces):
		p.accept("IF", "EXISTS")
		return statement{effect: dropsDatabase, database: p.next().text}
	case object.is("TRIGGER", "VIEW", "FUNCTION", "PROCEDURE", "PACKAGE", "AGGREGATE", "DEFINER", "ALGORITHM", "SQL", "JSON"):
		return statement{effect: changesCode}
	case object.is("DATABASE", "SCHEMA", "USER", "ROLE", "EVENT", "SERVER", "SEQUENCE", "TABLESPACE", "UNDO", "LOGFILE",
		"INSTANCE", "RESOURCE", "REFERENCE", "LIBRARY"):
		return statement{effect: noEffect}
	}
	return statement{}
}

func classifyCreateTable(p *parser, database string, temporary, replaces bool) statement {
	p.accept("IF", "NOT", "EXISTS")
	s := naming(createsTable, p, database)
	switch {
	// In row format the SELECT is logged as rows. Here it was not, and it may call a function that writes.
	case p.has("SELECT", "TABLE") || valuesFollow(*p):
		return statement{}
	case temporary:
		return statement{effect: noEffect}
	case replaces && s.effect == createsTable:
		s.effect = changesValues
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
