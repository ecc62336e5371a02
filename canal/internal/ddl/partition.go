package ddl

import (
	"github.com/cachecanal/cachecanal/canal/internal/schema"
)

// readPartitionCommand reports whether an ALTER TABLE is one of the commands on partitions that keep every row.
// These stand alone, and their lists have commas.
func (s *Statement) readPartitionCommand(p parser) bool {
	for p.peek().is("ALGORITHM", "LOCK", "WITH", "WITHOUT") {
		p.until(",")
	}
	if p.accept("REORGANIZE", "PARTITION") {
		p.until("INTO")
		return p.done() || s.bounds == schema.BoundsLow && p.accept("(") && s.readNewPartitions(p.group())
	}
	// The server takes COALESCE for HASH and KEY only, where every value has a partition.
	return p.acceptOne("ANALYZE", "CHECK", "OPTIMIZE", "REBUILD", "COALESCE") && p.accept("PARTITION")
}

// readNewPartitions reports whether they are RANGE, HASH or KEY partitions. The server takes only those of the
// table's own kind, so the statement says what that was when it ran. A LIST can leave values out.
func (s *Statement) readNewPartitions(list *parser) bool {
	for _, p := range list.split() {
		if !p.accept("PARTITION") || !p.next().isName() {
			return false
		}
		if p.accept("VALUES", "LESS", "THAN") {
			s.reorganizesRanges = true
		} else if !p.done() && !p.peek().is("ENGINE", "STORAGE", "COMMENT", "DATA", "INDEX", "MAX_ROWS", "MIN_ROWS", "TABLESPACE") {
			return false
		}
	}
	return true
}

// cutPartitioning takes PARTITION BY or REMOVE PARTITIONING off the end of an ALTER TABLE. They copy the table,
// and fail on a row that fits nowhere.
func cutPartitioning(p *parser) {
	for rest := *p; !rest.done(); rest.next() {
		before := len(p.tokens) - len(rest.tokens)
		if clause := rest; clause.accept("PARTITION", "BY") || clause.accept("REMOVE", "PARTITIONING") && clause.done() {
			p.tokens = p.tokens[:before]
			return
		}
	}
}
