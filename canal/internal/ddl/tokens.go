package ddl

import (
	"slices"
	"strings"

	"github.com/cachecanal/cachecanal/internal/text"

	"github.com/cachecanal/cachecanal/canal/internal/schema"
)

type tokenKind uint8

const (
	tokenEnd    tokenKind = iota
	tokenWord             // a keyword, a bare name or a number
	tokenQuoted           // a name in backticks or double quotes; without ANSI_QUOTES the latter is a string
	tokenString
	tokenSymbol
)

type token struct {
	kind tokenKind
	text string
}

// is reports whether the token is one of these keywords or symbols.
func (t token) is(words ...string) bool {
	return (t.kind == tokenWord || t.kind == tokenSymbol) && text.ContainsFold(words, t.text)
}

func (t token) isName() bool { return t.kind == tokenWord || t.kind == tokenQuoted }

// maxTokens bounds the memory that one statement takes. The DDL for the widest table that a server allows fits.
const maxTokens = 200_000

// parser walks the tokens of a statement. It knows no grammar, so no syntax makes it fail.
type parser struct {
	tokens []token
	// cutShort is set when the statement had more than maxTokens.
	cutShort bool
}

// The bits of sql_mode that change how a statement is split.
const (
	modeANSIQuotes         = 1 << 2
	modeNoBackslashEscapes = 1 << 20
	// modeNotMariaDB is our own, in a bit that means nothing else here. To MySQL, /*M! opens a plain comment.
	modeNotMariaDB = 1 << 0
)

func newParser(sql string, mode int) *parser {
	p := &parser{}
	inVersionedComment := false
	for sql != "" {
		if p.cutShort = len(p.tokens) == maxTokens; p.cutShort {
			break
		}
		switch c := sql[0]; {
		case c <= ' ':
			sql = sql[1:]
		case strings.HasPrefix(sql, "/*!"), strings.HasPrefix(sql, "/*M!") && mode&modeNotMariaDB == 0:
			// The server runs what these hold. Where it does not, it blanks the "!" before it logs the statement.
			_, sql, _ = strings.Cut(sql, "!")
			sql, inVersionedComment = strings.TrimLeft(sql, "0123456789"), true
		case inVersionedComment && strings.HasPrefix(sql, "*/"):
			sql, inVersionedComment = sql[2:], false
		case strings.HasPrefix(sql, "/*"):
			_, sql, _ = strings.Cut(sql[2:], "*/")
		case c == '#', strings.HasPrefix(sql, "--") && (len(sql) == 2 || sql[2] <= ' '):
			_, sql, _ = strings.Cut(sql, "\n")
		case c == '`', c == '"', c == '\'':
			next := token{kind: tokenQuoted}
			if c == '\'' {
				next.kind = tokenString
			}
			isName := c == '`' || c == '"' && mode&modeANSIQuotes != 0
			next.text, sql = cutQuoted(sql, !isName && mode&modeNoBackslashEscapes == 0)
			p.tokens = append(p.tokens, next)
		case isWordByte(c):
			end := 1
			for end < len(sql) && isWordByte(sql[end]) {
				end++
			}
			p.tokens, sql = append(p.tokens, token{tokenWord, sql[:end]}), sql[end:]
		default:
			if c != ';' {
				p.tokens = append(p.tokens, token{tokenSymbol, sql[:1]})
			}
			sql = sql[1:]
		}
	}
	return p
}

func isWordByte(c byte) bool {
	return c >= 0x80 || c == '_' || c == '$' || '0' <= c && c <= '9' || 'a' <= c|0x20 && c|0x20 <= 'z'
}

var escapes = map[byte]byte{'0': 0, 'n': '\n', 'r': '\r', 't': '\t', 'b': '\b', 'Z': 0x1a}

func cutQuoted(sql string, backslashEscapes bool) (text, rest string) {
	var unquoted strings.Builder
	quote := sql[0]
	for i := 1; i < len(sql); i++ {
		c, more := sql[i], i+1 < len(sql)
		switch {
		case c == '\\' && backslashEscapes && more:
			i++
			var special bool
			if c, special = escapes[sql[i]]; !special {
				c = sql[i]
			}
		case c == quote && more && sql[i+1] == quote:
			i++
		case c == quote:
			return unquoted.String(), sql[i+1:]
		}
		unquoted.WriteByte(c)
	}
	return unquoted.String(), ""
}

func (p *parser) done() bool { return len(p.tokens) == 0 }

func (p *parser) peek() token {
	if p.done() {
		return token{}
	}
	return p.tokens[0]
}

func (p *parser) next() token {
	next := p.peek()
	p.tokens = p.tokens[min(1, len(p.tokens)):]
	return next
}

// accept consumes this sequence of keywords or symbols, if it comes next.
func (p *parser) accept(words ...string) bool {
	if len(p.tokens) < len(words) {
		return false
	}
	for i, word := range words {
		if !p.tokens[i].is(word) {
			return false
		}
	}
	p.tokens = p.tokens[len(words):]
	return true
}

// acceptOne consumes one of these keywords, if it comes next.
func (p *parser) acceptOne(words ...string) bool {
	return p.peek().is(words...) && p.next().kind != tokenEnd
}

// skip consumes any run of these keywords, and reports whether there was one. None may be a legal bare name.
func (p *parser) skip(words ...string) (skipped bool) {
	for p.peek().is(words...) {
		p.next()
		skipped = true
	}
	return skipped
}

// skipTo consumes everything up to and including the word, and reports whether it was there.
func (p *parser) skipTo(word string) bool {
	for !p.done() {
		if p.next().is(word) {
			return true
		}
	}
	return false
}

// has reports whether any of the words is still to come.
func (p *parser) has(words ...string) bool {
	return slices.ContainsFunc(p.tokens, func(t token) bool { return t.is(words...) })
}

// until consumes the tokens before the first symbol outside parentheses, and the symbol.
func (p *parser) until(symbol string) *parser {
	all, depth := p.tokens, 0
	for i, t := range all {
		switch {
		case depth == 0 && t.is(symbol):
			p.tokens = all[i+1:]
			return &parser{tokens: all[:i]}
		case t.is("("):
			depth++
		case t.is(")"):
			depth--
		}
	}
	p.tokens = nil
	return &parser{tokens: all}
}

// group consumes the inside of a parenthesis that has just been opened.
func (p *parser) group() *parser { return p.until(")") }

// split consumes the rest as a list with commas.
func (p *parser) split() (items []*parser) {
	for !p.done() {
		items = append(items, p.until(","))
	}
	return items
}

// names consumes a list of columns. It is not plain if it holds an expression.
func (p *parser) names() (names []string, plain bool) {
	plain = true
	for _, item := range p.split() {
		plain = plain && item.peek().isName()
		names = append(names, item.next().text)
	}
	return names, plain
}

func (p *parser) tableName(database string) (schema.TableName, bool) {
	p.accept(".") // .table is an old way to write table.
	first := p.next()
	if !p.accept(".") {
		return schema.TableName{Database: database, Table: first.text}, first.isName() && database != ""
	}
	second := p.next()
	return schema.TableName{Database: first.text, Table: second.text}, first.isName() && second.isName()
}
