package canal

import "slices"

// effect is what a logged statement may have done.
type effect uint8

const (
	// unknownEffect may have changed any table. Whatever is not recognised has it.
	unknownEffect effect = iota
	noEffect
	// keepsValues is DDL after which every row of the tables reads as before, apart from new NULL columns.
	keepsValues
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
	added    []addedColumn
	// addsIndex is set when the table may have gained a hidden column.
	addsIndex bool
}

type addedColumn struct {
	name  string
	first bool
	after string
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
		p.skip("TABLE", "TABLES")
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
	p.skip("LOW_PRIORITY", "HIGH_PRIORITY", "DELAYED", "QUICK", "IGNORE", "INTO")
	if verb.is("DELETE") && !p.accept("FROM") {
		return statement{}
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
	p.accept("IF", "EXISTS")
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
		dropsPrimaryKey := verb.is("DROP") && hasName([]string{"PRIMARY"}, p.peek().text)
		p.skipTo("ON")
		if ignores || dropsPrimaryKey {
			return naming(changesValues, p, database)
		}
		s := naming(keepsValues, p, database)
		s.addsIndex = verb.is("CREATE")
		return s
	case object.is("DATABASE", "SCHEMA") && (verb.is("DROP") || replaces):
		p.accept("IF", "EXISTS")
		return statement{effect: dropsDatabase, database: p.next().text}
	case object.is("TRIGGER", "VIEW", "FUNCTION", "PROCEDURE", "PACKAGE", "AGGREGATE", "DEFINER", "ALGORITHM", "SQL"):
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

func classifyAlter(p *parser, database string, ignores bool) statement {
	p.accept("IF", "EXISTS")
	s := naming(keepsValues, p, database)
	if s.effect == unknownEffect {
		return s
	}
	if p.accept("WAIT") {
		p.next()
	}
	p.accept("NOWAIT")
	for _, clause := range p.split() {
		other, ok := otherTable(*clause, database)
		if ok {
			s.tables = append(s.tables, other...)
		}
		if ignores || ok || !s.readHarmlessClause(clause) {
			s.effect = changesValues
		}
	}
	return s
}

// otherTable finds the second table of RENAME TO, EXCHANGE PARTITION and MariaDB's CONVERT.
func otherTable(clause parser, database string) ([]TableName, bool) {
	if clause.accept("RENAME") {
		if clause.peek().is("COLUMN", "INDEX", "KEY") {
			return nil, false
		}
		clause.skip("TO", "AS", "=")
	} else if !clause.skipTo("TABLE") {
		return nil, false
	}
	return naming(changesValues, &clause, database).tables, true
}

// readHarmlessClause reports whether one clause of an ALTER TABLE is on the short list of those that change no value.
func (s *statement) readHarmlessClause(p *parser) bool {
	switch {
	case p.accept("ADD"):
		return s.readAdd(p)
	case p.accept("DROP"):
		return p.skip("INDEX", "KEY", "CHECK") && !slices.ContainsFunc(p.tokens, func(t token) bool {
			return hasName([]string{"PRIMARY", "PARTITION"}, t.text)
		})
	case p.accept("RENAME"):
		return p.peek().is("INDEX", "KEY")
	case p.accept("ALTER"):
		return p.peek().is("INDEX", "KEY", "CHECK", "CONSTRAINT") || p.has("DEFAULT")
	case p.skip("ANALYZE", "CHECK", "OPTIMIZE", "REBUILD"):
		return p.accept("PARTITION")
	}
	return readTableOptions(p)
}

func readTableOptions(p *parser) bool {
	for !p.done() {
		p.skip("DEFAULT")
		switch {
		case p.accept("FORCE"), p.accept("ENABLE", "KEYS"), p.accept("DISABLE", "KEYS"):
		case p.accept("ENGINE"):
			// Other engines, such as BLACKHOLE, do not keep the rows.
			if p.accept("="); !hasName([]string{"InnoDB", "MyISAM", "Aria"}, p.next().text) {
				return false
			}
		case p.accept("CHARACTER", "SET"), p.peek().is("ALGORITHM", "LOCK", "COMMENT", "AUTO_INCREMENT", "CHARSET",
			"COLLATE", "ROW_FORMAT", "KEY_BLOCK_SIZE", "COMPRESSION", "ENCRYPTION", "ENCRYPTED", "PAGE_COMPRESSED",
			"STATS_PERSISTENT", "STATS_AUTO_RECALC", "STATS_SAMPLE_PAGES", "MAX_ROWS", "MIN_ROWS", "AVG_ROW_LENGTH",
			"PACK_KEYS", "CHECKSUM", "DELAY_KEY_WRITE", "TABLESPACE", "AUTOEXTEND_SIZE") && p.next().isName():
			p.accept("=")
			p.next()
		default:
			return false
		}
	}
	return true
}

func (s *statement) readAdd(p *parser) bool {
	if p.accept("CONSTRAINT") && !p.peek().is("PRIMARY", "UNIQUE", "FOREIGN", "CHECK") {
		p.accept("IF", "NOT", "EXISTS")
		p.next()
	}
	switch {
	// A new primary key turns NULL into zero on a lax server.
	case p.peek().is("PRIMARY"), p.accept("SYSTEM", "VERSIONING"), p.accept("PERIOD", "FOR"):
		return false
	case p.peek().is("INDEX", "KEY", "UNIQUE", "FULLTEXT", "SPATIAL"):
		s.addsIndex = true
		return true
	case p.peek().is("FOREIGN", "CHECK", "PARTITION"):
		return true
	}
	p.accept("COLUMN")
	p.accept("IF", "NOT", "EXISTS")
	if !p.accept("(") {
		return s.readNullColumn(p)
	}
	return !slices.ContainsFunc(p.group().split(), func(column *parser) bool { return !s.readNullColumn(column) })
}

// readNullColumn reports whether a new column is NULL in every row.
func (s *statement) readNullColumn(p *parser) bool {
	name := p.next()
	if !name.isName() || name.is("INDEX", "KEY", "UNIQUE", "FULLTEXT", "SPATIAL", "FOREIGN", "CHECK", "CONSTRAINT", "PRIMARY") {
		return false
	}
	column := addedColumn{name: name.text}
	// Without explicit_defaults_for_timestamp, a TIMESTAMP is NOT NULL unless it says otherwise.
	if p.peek().is("TIMESTAMP") && !p.has("NULL") {
		return false
	}
	for !p.done() {
		switch word := p.next(); {
		case word.is("("):
			p.group()
		case word.is("NOT", "AUTO_INCREMENT", "SERIAL", "AS", "GENERATED", "PRIMARY", "KEY", "PARTITION"),
			word.is("DEFAULT") && !p.accept("NULL"):
			return false
		case word.is("UNIQUE"):
			p.accept("KEY")
			s.addsIndex = true
		case word.is("FIRST"):
			column.first = true
		case word.is("AFTER"):
			column.after = p.next().text
		}
	}
	s.added = append(s.added, column)
	return true
}
