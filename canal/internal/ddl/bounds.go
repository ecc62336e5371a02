package ddl

import (
	"math"
	"slices"
	"strconv"

	"github.com/cachecanal/cachecanal/canal/internal/schema"
)

// readBounds judges the bounds in a statement. One that would have to be calculated counts as high.
func readBounds(p parser) schema.Bounds {
	for p.skipTo("LESS") {
		if !p.accept("THAN", "(") {
			continue
		}
		bound := p.group()
		bound.accept("-")
		if slices.ContainsFunc(bound.tokens, mayRaiseBound) {
			return schema.BoundsHigh
		}
	}
	return schema.BoundsLow
}

func mayRaiseBound(t token) bool {
	if t.kind == tokenWord && '0' <= t.text[0] && t.text[0] <= '9' {
		n, err := strconv.ParseInt(t.text, 10, 64)
		return err != nil || n == math.MaxInt64
	}
	return t.kind == tokenSymbol && !t.is("(", ")", ",")
}

// guardsItsRanges reports whether the server would have refused a REORGANIZE that loses rows of this table.
func guardsItsRanges(t *schema.Table) bool {
	if t.Ahead || t.Bounds == "" {
		return t.Bounds != schema.BoundsHigh && !slices.ContainsFunc(t.Columns, func(c schema.Column) bool { return c.Unsigned })
	}
	return t.Bounds == schema.BoundsLow
}
