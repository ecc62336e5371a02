package canal_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
)

// randomColumn is a column's type, and a source of SQL expressions that it can hold.
type randomColumn struct {
	declared string
	value    func() string
	// skipped columns cannot be in a key.
	skipped bool
	// number columns are keyed by their value, which SELECT pads or gives as bytes.
	number bool
	// charset is set for text, of which some has no way back from UTF-8.
	charset string
}

// columnMaker makes columns of every type in turn, in a random order.
type columnMaker struct {
	*rand.Rand
	mariaDB, vectors bool
	charsets         []string
	// logsLabels is set when the log spells out labels that the server's descriptions garble.
	logsLabels bool
	due        []func() randomColumn
}

func oneOf[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

func (m *columnMaker) next() randomColumn {
	if len(m.due) == 0 {
		m.due = m.all()
		m.Shuffle(len(m.due), func(i, j int) { m.due[i], m.due[j] = m.due[j], m.due[i] })
	}
	maker := m.due[0]
	m.due = m.due[1:]
	return maker()
}

func (m *columnMaker) all() (makers []func() randomColumn) {
	add := func(maker func() randomColumn) { makers = append(makers, maker) }
	constant := func(declared string, skipped bool, values ...string) {
		add(func() randomColumn {
			return randomColumn{declared: declared, skipped: skipped, value: func() string { return oneOf(m.Rand, values...) }}
		})
	}
	for i, name := range []string{"TINYINT", "SMALLINT", "MEDIUMINT", "INT", "BIGINT"} {
		for _, unsigned := range []bool{false, true} {
			add(func() randomColumn { return m.integer(name, []int{8, 16, 24, 32, 64}[i], unsigned) })
		}
	}
	for _, name := range []string{"DATE", "TIME", "DATETIME", "TIMESTAMP"} {
		add(func() randomColumn { return m.temporal(name) })
	}
	for _, name := range []string{"BINARY", "VARBINARY", "TINYBLOB", "BLOB", "MEDIUMBLOB", "LONGBLOB"} {
		add(func() randomColumn { return m.binary(name) })
	}
	for _, name := range []string{"CHAR", "VARCHAR", "TINYTEXT", "TEXT", "MEDIUMTEXT", "LONGTEXT"} {
		add(func() randomColumn { return m.text(name, oneOf(m.Rand, m.charsets...)) })
	}
	makers = append(makers, m.bit, m.year, m.decimal, m.decimal, m.enum, m.set)
	constant("FLOAT", true, "0", "-1.5e30")
	constant("DOUBLE", true, "0", "2.5e300")
	constant("JSON", true, `'[]'`, `'{"a": [1, 2]}'`, `JSON_OBJECT('a', JSON_ARRAY(7), 'pad', REPEAT('x', 70000))`)
	constant("GEOMETRY", true, "POINT(1, 2)", "ST_GeomFromText('LINESTRING(0 0, 1 1, 2 4)')")
	if m.vectors {
		constant("VECTOR(2)", true, "X'0000803f00000040'", "X'0000000000000000'")
	}
	if m.mariaDB {
		makers = append(makers, m.uuid, m.inet6)
		constant("INET4", false, "'0.0.0.0'", "'10.1.0.0'", "'255.254.3.9'")
	}
	return makers
}

func (m *columnMaker) bits(width int) uint64 {
	return oneOf(m.Rand, 0, math.MaxUint64, 1<<63, math.MaxInt64, m.Uint64(), m.Uint64()>>m.IntN(64)) >> (64 - width)
}

func (m *columnMaker) integer(name string, width int, unsigned bool) randomColumn {
	if unsigned {
		return randomColumn{declared: name + oneOf(m.Rand, " UNSIGNED", " UNSIGNED", " ZEROFILL"), number: true,
			value: func() string { return fmt.Sprint(m.bits(width)) }}
	}
	return randomColumn{declared: name, value: func() string { return fmt.Sprint(int64(m.bits(64)) >> (64 - width)) }}
}

func (m *columnMaker) bit() randomColumn {
	width := oneOf(m.Rand, 1, 64, 1+m.IntN(64), 1+m.IntN(64))
	return randomColumn{declared: fmt.Sprintf("BIT(%d)", width), number: true, value: func() string { return fmt.Sprintf("b'%b'", m.bits(width)) }}
}

func (m *columnMaker) year() randomColumn {
	return randomColumn{declared: "YEAR", number: true, value: func() string { return fmt.Sprint(oneOf(m.Rand, 0, 1901, 2155, 1901+m.IntN(255))) }}
}

func (m *columnMaker) digits(n int) string {
	digits, alphabet := make([]byte, n), oneOf(m.Rand, "0", "9", "0001", "0123456789", "0123456789")
	for i := range digits {
		digits[i] = alphabet[m.IntN(len(alphabet))]
	}
	return string(digits)
}

func (m *columnMaker) decimal() randomColumn {
	precision := 1 + m.IntN(65)
	scale, attribute := m.IntN(min(precision, 30)+1), oneOf(m.Rand, "", "", "", " UNSIGNED", " ZEROFILL")
	return randomColumn{declared: fmt.Sprintf("DECIMAL(%d,%d)%s", precision, scale, attribute), value: func() string {
		number := m.digits(m.IntN(precision-scale+1)) + "." + m.digits(scale)
		if attribute == "" && m.IntN(2) == 0 {
			return "'-0" + number + "'"
		}
		return "'0" + number + "'"
	}}
}

func (m *columnMaker) temporal(name string) randomColumn {
	column, scale := randomColumn{declared: name}, 0
	if name != "DATE" {
		scale = m.IntN(7)
		column.declared = fmt.Sprintf("%s(%d)", name, scale)
	}
	clock := func(hours int) string {
		return fmt.Sprintf("%02d:%02d:%02d.%s0", m.IntN(hours), m.IntN(60), m.IntN(60), m.digits(scale))
	}
	column.value = func() string {
		date := oneOf(m.Rand, "0000-00-00", "2024-00-00", "9999-12-31", fmt.Sprintf("%04d-%02d-%02d", m.IntN(10000), 1+m.IntN(12), 1+m.IntN(28)))
		return "'" + map[string]string{
			"DATE": date, "DATETIME": date + " " + clock(24),
			"TIME":      oneOf(m.Rand, "", "-") + oneOf(m.Rand, "838:59:59", "00:00:00."+m.digits(scale)+"0", clock(24), clock(838)),
			"TIMESTAMP": oneOf(m.Rand, "0000-00-00", "1970-01-01 00:00:01", "2038-01-19 03:14:07", fmt.Sprintf("%d-03-09 %s", 1971+m.IntN(66), clock(24))),
		}[name] + "'"
	}
	return column
}

// bytes are often zero, and often end in zeros or spaces, which the log leaves off.
func (m *columnMaker) bytes(n int) []byte {
	data := make([]byte, n)
	for i := range data {
		data[i] = byte(oneOf(m.Rand, 0, m.IntN(256), m.IntN(256), m.IntN(256)))
	}
	if padding := oneOf(m.Rand, "", "\x00", " "); n > 0 {
		copy(data[m.IntN(n):], strings.Repeat(padding, n))
	}
	return data
}

// sized returns a string type, and how many characters of any width it holds.
func (m *columnMaker) sized(name string) (declared string, size int) {
	switch declared, size = name, 60; name {
	case "BINARY", "CHAR":
		size = oneOf(m.Rand, 0, 1, 16, 63, 64, 85, 86, 255)
		return fmt.Sprintf("%s(%d)", name, size), size
	case "VARBINARY", "VARCHAR":
		size = oneOf(m.Rand, 1, 63, 64, 127, 128, 255, 256, 400)
		declared = fmt.Sprintf("%s(%d)", name, size)
	}
	if m.mariaDB && m.IntN(3) == 0 {
		declared += " COMPRESSED"
	}
	return declared, size
}

func (m *columnMaker) binary(name string) randomColumn {
	declared, size := m.sized(name)
	return randomColumn{declared: declared, value: func() string {
		if !strings.Contains(name, "BINARY") && name != "TINYBLOB" && m.IntN(3) == 0 {
			return fmt.Sprintf("REPEAT(X'%x', 300)", m.bytes(3))
		}
		return fmt.Sprintf("X'%x'", m.bytes(oneOf(m.Rand, size, m.IntN(size+1))))
	}}
}

// scripts has the first and last characters of ranges that some character set or other is made for.
var scripts = [][2]rune{
	{0, 0x7f}, {0x20, 0x7e}, {0x80, 0x17f}, {0x391, 0x45f}, {0x531, 0x64a}, {0xe01, 0xe3a}, {0x10d0, 0x10f0}, {0x2010, 0x20ac},
	{0x3041, 0x30f6}, {0x4e00, 0x9fa5}, {0xac00, 0xd7a3}, {0xff61, 0xff9f}, {0x1f600, 0x1f64f},
}

func (m *columnMaker) text(name, charset string) randomColumn {
	declared, size := m.sized(name)
	return randomColumn{declared: declared + " CHARSET " + charset, charset: charset, value: func() string {
		length := oneOf(m.Rand, size, m.IntN(size+1), min(size, 3))
		// Raw bytes reach the characters that no conversion leads to. The server cuts off what is ill-formed.
		if !strings.HasPrefix(charset, "u") || charset == "ujis" {
			if m.IntN(3) == 0 {
				return fmt.Sprintf("X'%x'", m.bytes(length))
			}
		}
		text := make([]rune, length)
		for i := range text {
			script := oneOf(m.Rand, scripts...)
			text[i] = script[0] + m.Int32N(script[1]-script[0]+1)
		}
		return fmt.Sprintf("CONVERT(_utf8mb4 X'%x' USING %s)", strings.Repeat(" ", m.IntN(2))+string(text)+strings.Repeat(" ", m.IntN(2)), charset)
	}}
}

func (m *columnMaker) labels(count int, labels ...string) string {
	charset := oneOf(m.Rand, "utf8mb4", "utf8mb4", "latin1")
	labels = append(labels, `'it''s'`, `'a\\b'`, `'"q"'`, `'café'`, `'7'`, `' x'`, `'a\nb'`, `'%_'`, `'nul\0.'`, `'unsigned'`, `'x)'`)
	if m.logsLabels || charset == "latin1" {
		labels = append(labels, `'why?'`)
	}
	if m.logsLabels && charset == "utf8mb4" {
		labels = append(labels, `'😀'`)
	}
	m.Shuffle(len(labels), func(i, j int) { labels[i], labels[j] = labels[j], labels[i] })
	for len(labels) < count {
		labels = append(labels, fmt.Sprintf("'l%d'", len(labels)))
	}
	return fmt.Sprintf("(%s) CHARSET %s", strings.Join(labels[:count], ","), charset)
}

func (m *columnMaker) enum() randomColumn {
	count := oneOf(m.Rand, 1, 14, 14, 300)
	return randomColumn{declared: "ENUM" + m.labels(count, `'a,b'`, `''`), value: func() string { return fmt.Sprint(oneOf(m.Rand, count, m.IntN(count+1))) }}
}

func (m *columnMaker) set() randomColumn {
	count := oneOf(m.Rand, 1, 8, 13, 17, 25, 33, 64)
	return randomColumn{declared: "SET" + m.labels(count), value: func() string { return fmt.Sprint(m.bits(count)) }}
}

func (m *columnMaker) uuid() randomColumn {
	return randomColumn{declared: "UUID", value: func() string {
		id := m.bytes(16)
		id[6], id[8] = byte(m.IntN(8))<<4|id[6]&15, oneOf(m.Rand, id[8], id[8]&0x3f|0x80) // the version and the variant
		return fmt.Sprintf("'%x'", id)
	}}
}

func (m *columnMaker) inet6() randomColumn {
	return randomColumn{declared: "INET6", value: func() string {
		groups := slices.Repeat([]string{"0"}, 8)
		for i := oneOf(m.Rand, 0, 0, 5, 6, 7); i < 8; i++ {
			groups[i] = fmt.Sprintf("%x", oneOf(m.Rand, 0, 0xffff, m.IntN(0x10000)))
		}
		return "'" + strings.Join(groups, ":") + "'"
	}}
}
