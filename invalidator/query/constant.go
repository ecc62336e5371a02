package query

import (
	"encoding/hex"
	"slices"
	"strconv"
	"strings"

	"github.com/pingcap/tidb/pkg/parser/ast"
	"github.com/pingcap/tidb/pkg/parser/opcode"
	driver "github.com/pingcap/tidb/pkg/parser/test_driver"
)

// constant is a literal whose value is certain.
type constant struct {
	kind constantKind
	text string
}

type constantKind int

const (
	nullConstant constantKind = iota
	numberConstant
	stringConstant
	bytesConstant // as in 0x1f
	timeConstant  // as in DATE '2020-01-01'
)

// asciiCharsets are the character sets in which ASCII text is certainly itself.
var asciiCharsets = []string{"utf8mb4", "utf8mb3", "utf8", "latin1", "ascii"}

// constantOf returns nil for any other expression, and for a floating-point number.
func constantOf(e ast.ExprNode) *constant {
	switch n := bare(e).(type) {
	case *ast.UnaryOperationExpr:
		if c := constantOf(n.V); n.Op == opcode.Minus && c != nil && c.kind == numberConstant && c.text[0] != '-' {
			return &constant{numberConstant, "-" + c.text}
		}
	case *ast.FuncCallExpr:
		if slices.Contains([]string{ast.DateLiteral, ast.TimeLiteral, ast.TimestampLiteral}, n.FnName.L) && len(n.Args) == 1 {
			// The server reads DATE '2020-01-01 10:00:00' as the date alone, or refuses it.
			if c := constantOf(n.Args[0]); c != nil && (n.FnName.L != ast.DateLiteral || len(c.text) == len("2020-01-01")) {
				return &constant{timeConstant, c.text}
			}
		}
	case *driver.ValueExpr:
		switch value := n.GetValue().(type) {
		case nil:
			return &constant{kind: nullConstant}
		case int64:
			return &constant{numberConstant, strconv.FormatInt(value, 10)}
		case uint64:
			return &constant{numberConstant, strconv.FormatUint(value, 10)}
		case *driver.MyDecimal:
			// Servers round what is longer.
			if text := value.String(); len(text) <= 30 {
				return &constant{numberConstant, text}
			}
		case driver.BinaryLiteral:
			return &constant{bytesConstant, string(value)}
		case string:
			if charset := n.Type.GetCharset(); charset == "utf8mb4" || slices.Contains(asciiCharsets, charset) && printable([]byte(value)) {
				return &constant{stringConstant, value}
			}
		}
	}
	return nil
}

// String returns the constant as SQL, on one line.
func (c *constant) String() string {
	switch {
	case c.kind == nullConstant:
		return "NULL"
	case c.kind == numberConstant:
		return c.text
	case c.kind == bytesConstant || strings.ContainsFunc(c.text, func(r rune) bool { return !strconv.IsPrint(r) || r == '\uFFFD' }):
		return "x'" + hex.EncodeToString([]byte(c.text)) + "'"
	}
	return "'" + strings.NewReplacer(`'`, `''`, `\`, `\\`).Replace(c.text) + "'"
}
