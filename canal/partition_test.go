package canal_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	byRange  = "RANGE (id) (PARTITION p VALUES LESS THAN (10), PARTITION q VALUES LESS THAN MAXVALUE)"
	toTheTop = "RANGE (id) (PARTITION p VALUES LESS THAN (10), PARTITION q VALUES LESS THAN (18446744073709551615))"
	byList   = "LIST (id) (PARTITION p VALUES IN (1, 500))"
	split    = "REORGANIZE PARTITION q INTO (PARTITION r VALUES LESS THAN (20), PARTITION q VALUES LESS THAN MAXVALUE)"
	shrink   = "REORGANIZE PARTITION q INTO (PARTITION q VALUES LESS THAN (200))"
)

// Each line has a table's partitions, and then ALTERs that run while the reader is behind. The server says whether
// they lost a row.
func TestPartitionCommandsRaiseADoubtOnlyWhereRowsGo(t *testing.T) {
	onEachServer(t, func(r *rig) {
		for _, line := range r.supported(
			byRange+"; "+split+"; REORGANIZE PARTITION p, r INTO (PARTITION p VALUES LESS THAN (20)); REBUILD PARTITION p, q",
			"RANGE COLUMNS (id) (PARTITION q VALUES LESS THAN (600)); REORGANIZE PARTITION q INTO (PARTITION q VALUES LESS THAN (MAXVALUE))",
			"RANGE (id) SUBPARTITION BY KEY (id) SUBPARTITIONS 2 (PARTITION q VALUES LESS THAN MAXVALUE); "+split,
			"HASH (id) (PARTITION p, PARTITION q); REORGANIZE PARTITION p INTO (PARTITION r COMMENT 'r'); COALESCE PARTITION 1",
			"mysql: LINEAR KEY (id) PARTITIONS 3; ALGORITHM = INPLACE, LOCK = SHARED, COALESCE PARTITION 2",
			byList+"; PARTITION BY "+byRange+"; "+split+"; ADD KEY (id) PARTITION BY "+byList+"; REMOVE PARTITIONING",
			byList+"; REORGANIZE PARTITION p INTO (PARTITION p VALUES IN (1)); PARTITION BY "+byRange,
			"LIST COLUMNS (id) (PARTITION p VALUES IN (1, 500)); REORGANIZE PARTITION p INTO (PARTITION p VALUES IN (1))",
			toTheTop+"; "+shrink,
			byRange+"; PARTITION BY "+toTheTop+"; "+shrink,
		) {
			r.run(line, func(r *rig) {
				steps := strings.Split(line, "; ")
				r.exec("CREATE TABLE t (id BIGINT UNSIGNED) PARTITION BY " + steps[0] + "; INSERT INTO t VALUES (1), (500)")
				f := r.follow(watch("shop.t", "id"))
				for _, step := range steps[1:] {
					r.exec("ALTER TABLE t " + step)
				}
				doubts := f.catchUp().doubts
				assert.Equal(r.t, len(r.query("SELECT * FROM t")) < 2, len(doubts) > 0, doubts)
			})
		}
	})
}

// An older checkpoint does not have the bounds, and only an unsigned column can have high ones.
func TestReorganizeWithUnknownBounds(t *testing.T) {
	onEachServer(t, func(r *rig) {
		r.exec("CREATE TABLE a (id INT) PARTITION BY " + byRange + "; CREATE TABLE b (id INT UNSIGNED) PARTITION BY " + toTheTop)
		f := r.follow(watch("shop.a", "id"), watch("shop.b", "id"))
		for _, table := range f.state.Catalog.Tables {
			table.Bounds = ""
		}
		r.exec("INSERT INTO a VALUES (500); INSERT INTO b VALUES (500)")
		require.Empty(r.t, f.catchUp().doubts)
		r.exec("ALTER TABLE a " + split + "; ALTER TABLE b " + shrink)
		require.Equal(r.t, "b", f.catchUp().doubted("a", "b"))
	})
}
