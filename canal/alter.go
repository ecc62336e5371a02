package canal

import (
	"slices"
	"strings"
)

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
	// These take a list of partitions, and stand alone.
	if rest := *p; rest.acceptOne("ANALYZE", "CHECK", "OPTIMIZE", "REBUILD") && rest.accept("PARTITION") {
		return s
	}
	s.addsForeignKey = p.has("REFERENCES")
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
		return s.readDrop(p)
	case p.accept("MODIFY"):
		return s.readRedeclaration(p, false)
	case p.accept("CHANGE"):
		return s.readRedeclaration(p, true)
	case p.accept("RENAME"):
		return p.peek().is("INDEX", "KEY")
	case p.accept("ALTER"):
		return p.peek().is("INDEX", "KEY", "CHECK", "CONSTRAINT") || p.has("DEFAULT")
	}
	return readTableOptions(p)
}

func (s *statement) readDrop(p *parser) bool {
	constraint := p.accept("FOREIGN", "KEY") || p.accept("CONSTRAINT")
	if !constraint && !p.acceptOne("INDEX", "KEY", "CHECK") {
		return false
	}
	p.accept("IF", "EXISTS")
	name := p.next().text
	if constraint {
		s.droppedConstraints = append(s.droppedConstraints, name)
	}
	return p.done() && !strings.EqualFold(name, "PRIMARY")
}

func (s *statement) readRedeclaration(p *parser, namedTwice bool) bool {
	p.accept("COLUMN")
	p.accept("IF", "EXISTS")
	name := p.next().text
	if namedTwice && p.next().text != name || p.has("FIRST", "AFTER", "PRIMARY", "PARTITION") {
		return false
	}
	s.redeclared, s.addsIndex = append(s.redeclared, name), s.addsIndex || p.has("UNIQUE")
	return true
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
	case p.peek().is("INDEX", "KEY", "UNIQUE", "FULLTEXT", "SPATIAL"), p.accept("VECTOR", "INDEX"), p.accept("VECTOR", "KEY"):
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
