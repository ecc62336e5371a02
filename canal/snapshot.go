package canal

import (
	"context"
	"slices"
	"strconv"
	"time"
)

// MariaDB commits in groups, in the log's order, and then moves its snapshot position to the group's end. At most
// two groups are in the log and not yet visible. But a new file and a checkpoint event move the position too, past
// those groups, and a group that commits after a rotation puts its old offset under the new file's name. So the
// position is believed only where a transaction ends.

const (
	// ordinaryCommit is how long the position alone is waited for.
	ordinaryCommit = 5 * time.Millisecond
	// A group that waits for neither the disk nor a replica needs microseconds. It is taken to be done after this
	// many looks, which take 0.1 s.
	quietLooks = 7
	// stuckLooks take 2 s. They end the wait for a position that has gone back to the end of an earlier group.
	stuckLooks = 100
)

// transactionEnds holds where the latest transactions ended.
type transactionEnds struct {
	points [256]Point
	added  int
}

func (e *transactionEnds) add(end Point) {
	e.points[e.added%len(e.points)] = end
	e.added++
}

// has is false for an offset that may be left over from another file.
func (e *transactionEnds) has(position Point) bool {
	return slices.Contains(e.points[:], position) &&
		!slices.ContainsFunc(e.points[:], func(end Point) bool { return end.Offset == position.Offset && end != position })
}

// awaitSnapshot waits, on MariaDB, for the log up to through, and returns a point before which all is visible.
func (s *session) awaitSnapshot(ctx context.Context, deadline time.Time, through Point) (Point, error) {
	began, firstGroups, quiet := time.Now(), int64(-1), 0
	visible := through
	var quietAt Point
	err := poll(deadline, func() (bool, error) {
		position, groups, err := s.conn.snapshot(ctx)
		if err != nil {
			return false, err
		}
		if firstGroups < 0 {
			firstGroups = groups
		}
		passed := position.Compare(through) >= 0
		if passed && s.queue.endsTransaction(position) || groups >= firstGroups+2 {
			return true, nil
		}
		if time.Since(began) < ordinaryCommit {
			return false, nil
		}
		// The server answers this only once no group is being written, synced or rotated.
		end, err := s.conn.logEnd(ctx)
		if err != nil {
			return false, err
		}
		held, err := s.conn.holdsCommit(ctx)
		if held || err != nil {
			quiet = 0
			return false, err
		}
		if quiet++; quiet == 1 {
			quietAt = end.Point
		}
		if quiet < stuckLooks && (quiet < quietLooks || !passed) {
			return false, nil
		}
		visible = quietAt
		return true, nil
	})
	return visible, err
}

// snapshot returns the position, and how many groups have become visible. The server reads both at one moment.
func (c *conn) snapshot(ctx context.Context) (position Point, groups int64, err error) {
	status, err := c.pairs(ctx, "SHOW STATUS LIKE 'binlog\\_%'")
	position.File = status["binlog_snapshot_file"]
	position.Offset, _ = strconv.ParseUint(status["binlog_snapshot_position"], 10, 64)
	groups, _ = strconv.ParseInt(status["binlog_group_commits"], 10, 64)
	return position, groups, err
}

// holdsCommit reports whether a group is kept invisible until a semi-synchronous replica has it.
func (c *conn) holdsCommit(ctx context.Context) (bool, error) {
	status, err := c.pairs(ctx, "SHOW STATUS LIKE 'Rpl\\_semi\\_sync\\_master\\_wait\\_sessions'")
	if err != nil || status["rpl_semi_sync_master_wait_sessions"] == "0" {
		return false, err
	}
	point, err := c.value(ctx, "SELECT @@global.rpl_semi_sync_master_wait_point")
	return point == "AFTER_SYNC", err
}
