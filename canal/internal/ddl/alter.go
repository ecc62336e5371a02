package ddl

import (
	"slices"
	"strings"

	"github.com/cachecanal/cachecanal/internal/text"

	"github.com/cachecanal/cachecanal/canal/internal/schema"
)

func classifyAlter(p *parser, database string, ignores bool) Statement {
	p.accept("IF", "EXISTS")
	s := naming(KeepsRows, p, database)
	if s.Effect == UnknownEffect {
		return s
	}
	if p.accept("WAIT") {
		p.next()
	}
	p.accept("NOWAIT")
	s.bounds = readBounds(*p)
	if !ignores && s.readPartitionCommand(*p) {
		return s
	}
	cutPartitioning(p)
	if ignores {
		s.Effect = ChangesValues
	}
	s.addsForeignKey = p.has("REFERENCES")
	for _, clause := range p.split() {
		other, ok := otherTable(*clause, database)
		if ok {
			s.Tables = append(s.Tables, other...)
		}
		if ok || !s.readClause(clause) {
			s.Effect = ChangesValues
		}
	}
	return s
}

// otherTable finds the second table of RENAME TO, EXCHANGE PARTITION and MariaDB's CONVERT.
func otherTable(clause parser, database string) ([]schema.TableName, bool) {
	if clause.accept("RENAME") {
		if clause.peek().is("COLUMN", "INDEX", "KEY") {
			return nil, false
		}
		clause.skip("TO", "AS", "=")
	} else if !clause.skipTo("TABLE") {
		return nil, false
	}
	return naming(ChangesValues, &clause, database).Tables, true
}

// readClause reports whether one clause of an ALTER TABLE is on the short list of those that keep every row, and
// change no column but those that it notes in the statement's edits.
func (s *Statement) readClause(p *parser) bool {
	switch {
	case p.accept("ADD"):
		return s.readAdd(p)
	case p.accept("DROP"):
		return s.readDrop(p)
	case p.accept("MODIFY"):
		return s.readRedeclaration(p, false)
	case p.accept("CHANGE"):
		return s.readRedeclaration(p, true)
	case p.accept("RENAME", "COLUMN"):
		from := readColumnName(p)
		p.accept("TO")
		to := readColumnName(p)
		s.edits = append(s.edits, columnEdit{from: from, to: to})
		return from != "" && to != "" && p.done()
	case p.accept("RENAME"):
		return p.peek().is("INDEX", "KEY")
	case p.accept("ALTER"):
		if p.peek().is("INDEX", "KEY", "CHECK", "CONSTRAINT") || p.has("DEFAULT") {
			return true
		}
		name := readColumnName(p)
		s.edits = append(s.edits, columnEdit{from: name, to: name, writes: true})
		return name != "" && p.accept("SET") && p.acceptOne("VISIBLE", "INVISIBLE") && p.done()
	}
	return readTableOptions(p)
}

// readColumnName returns nothing if what comes next is not a plain name.
func readColumnName(p *parser) string {
	p.accept("COLUMN")
	p.accept("IF", "EXISTS")
	name := p.next()
	if !name.isName() || p.peek().is(".") ||
		name.is("INDEX", "KEY", "UNIQUE", "FULLTEXT", "SPATIAL", "FOREIGN", "CHECK", "CONSTRAINT", "PRIMARY", "PARTITION") {
		return ""
	}
	return name.text
}

func (s *Statement) readDrop(p *parser) bool {
	constraint := p.accept("FOREIGN", "KEY") || p.accept("CONSTRAINT")
	if !constraint && !p.acceptOne("INDEX", "KEY", "CHECK") {
		name := readColumnName(p)
		s.edits = append(s.edits, columnEdit{from: name})
		p.acceptOne("RESTRICT", "CASCADE")
		return name != "" && p.done()
	}
	p.accept("IF", "EXISTS")
	name := p.next().text
	if constraint {
		s.droppedConstraints = append(s.droppedConstraints, name)
	}
	return p.done() && !strings.EqualFold(name, "PRIMARY")
}

func (s *Statement) readRedeclaration(p *parser, namedTwice bool) bool {
	name := readColumnName(p)
	edit := columnEdit{from: name, to: name, writes: p.has("PRIMARY")}
	if namedTwice {
		edit.to = readColumnName(p)
	}
	ok := edit.cutPlace(p) && edit.from != "" && edit.to != ""
	s.edits, s.addsIndex = append(s.edits, edit), s.addsIndex || p.has("UNIQUE")
	return ok
}

// cutPlace takes FIRST or AFTER off the end of a column's definition. Both can be names too, so it reports
// whether it is sure.
func (e *columnEdit) cutPlace(p *parser) bool {
	switch n := len(p.tokens); {
	case n > 2 && p.tokens[n-2].is("AFTER"):
		e.after, p.tokens = p.tokens[n-1].text, p.tokens[:n-2]
	case n > 1 && p.tokens[n-1].is("FIRST"):
		e.first, p.tokens = true, p.tokens[:n-1]
	default:
		return !p.has("FIRST", "AFTER")
	}
	return !p.tokens[len(p.tokens)-1].is("DEFAULT", "REFERENCES", "FOR", ".")
}

func readTableOptions(p *parser) bool {
	for !p.done() {
		p.skip("DEFAULT")
		switch {
		case p.accept("FORCE"), p.accept("ENABLE", "KEYS"), p.accept("DISABLE", "KEYS"):
		case p.accept("ENGINE"):
			// Other engines, such as BLACKHOLE, do not keep the rows.
			p.accept("=")
			if !text.ContainsFold([]string{"InnoDB", "MyISAM", "Aria"}, p.next().text) {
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

func (s *Statement) readAdd(p *parser) bool {
	if p.accept("CONSTRAINT") {
		p.accept("IF", "NOT", "EXISTS")
		if !p.peek().is("PRIMARY", "UNIQUE", "FOREIGN", "CHECK") {
			p.next()
		}
	}
	switch {
	// A new primary key turns NULL into zero on a lax server.
	case p.peek().is("PRIMARY"), p.accept("SYSTEM", "VERSIONING"), p.accept("PERIOD", "FOR"), p.accept("PERIOD", "IF"):
		return false
	case p.peek().is("INDEX", "KEY", "UNIQUE", "FULLTEXT", "SPATIAL"), p.accept("VECTOR", "INDEX"), p.accept("VECTOR", "KEY"):
		s.addsIndex = true
		return true
	case p.peek().is("FOREIGN", "CHECK", "PARTITION"):
		return true
	}
	p.accept("COLUMN")
	ifNotExists := p.accept("IF", "NOT", "EXISTS")
	if !p.accept("(") {
		return s.readNewColumn(p, ifNotExists)
	}
	return !slices.ContainsFunc(p.group().split(), func(column *parser) bool { return !s.readNewColumn(column, ifNotExists) })
}

func (s *Statement) readNewColumn(p *parser, ifNotExists bool) bool {
	edit := columnEdit{to: readColumnName(p), ifNotExists: ifNotExists}
	if edit.to == "" || !edit.cutPlace(p) {
		return false
	}
	// Without explicit_defaults_for_timestamp, a TIMESTAMP is NOT NULL unless it says otherwise.
	edit.writes = p.peek().is("TIMESTAMP") && !p.has("NULL")
	for !p.done() {
		switch word := p.next(); {
		case word.is("("):
			p.group()
		case word.is("NOT", "AUTO_INCREMENT", "SERIAL", "AS", "GENERATED", "PRIMARY", "KEY"),
			word.is("DEFAULT") && !p.accept("NULL"):
			edit.writes = true
		case word.is("UNIQUE"):
			p.accept("KEY")
			s.addsIndex = true
		}
	}
	s.edits = append(s.edits, edit)
	return true
}
