package canal

import (
	"math"
	"slices"
	"strconv"
)

// Bounds says how high the bounds of a table's RANGE partitions go. It is empty where that is not known.
//
// REORGANIZE PARTITION deletes the rows that fit no new partition, and logs none. The server refuses to shrink a
// range, but it compares the bounds as signed numbers, with MAXVALUE as 2^63-1. From there up its check fails.
type Bounds string

const (
	boundsLow  Bounds = "low" // below 2^63-1, MAXVALUE, or no such partitions
	boundsHigh Bounds = "high"
)

// readBounds judges the bounds in a statement. One that would have to be calculated counts as high.
func readBounds(p parser) Bounds {
	for p.skipTo("LESS") {
		if !p.accept("THAN", "(") {
			continue
		}
		bound := p.group()
		if bound.accept("-"); slices.ContainsFunc(bound.tokens, mayRaiseBound) {
			return boundsHigh
		}
	}
	return boundsLow
}

func mayRaiseBound(t token) bool {
	if t.kind == tokenWord && '0' <= t.text[0] && t.text[0] <= '9' {
		n, err := strconv.ParseInt(t.text, 10, 64)
		return err != nil || n == math.MaxInt64
	}
	return t.kind == tokenSymbol && !t.is("(", ")", ",")
}

// guardsItsRanges reports whether the server would have refused a REORGANIZE that loses rows of this table.
func (t *Table) guardsItsRanges() bool {
	if t.Ahead || t.Bounds == "" {
		return t.Bounds != boundsHigh && !slices.ContainsFunc(t.Columns, func(c Column) bool { return c.Unsigned })
	}
	return t.Bounds == boundsLow
}
