package canal

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"time"
)

// MariaDB commits in groups, in the log's order, and then moves Binlog_snapshot_position to the group's end. At most
// two groups are in the log and not yet visible. But a new file and a checkpoint event move the position too, past
// those groups, and a group that commits after a rotation puts its old offset under the new file's name. So the
// position is believed only where a transaction ends, until that has happened past the file's last checkpoint event.

const (
	// ordinaryCommit is how long the position alone is waited for.
	ordinaryCommit = 5 * time.Millisecond
	// A group that waits for neither the disk nor a replica needs microseconds. It is taken to be done after this
	// many looks, which take 0.1 s.
	quietLooks = 7
	// stuckLooks take 2 s. They end the wait for a position that has gone back to the end of an earlier group.
	stuckLooks = 100
)

// landmarks are the places in the log by which a position is judged. The reader adds them.
type landmarks struct {
	mu sync.Mutex
	// ends has those of the latest transactions.
	ends  [256]Point
	added int
	// leftOver has the last two offsets of the last two files, which the position may show under a later file's name.
	leftOver [4]uint64
	// lastCheckpoint is at or past the last checkpoint event of its file.
	lastCheckpoint Point
	// settled is a file in which only commits move the position any more.
	settled string
}

func (l *landmarks) addEnd(end Point) {
	l.mu.Lock()
	defer l.mu.Unlock()
	back := func(n int) Point { return l.ends[(l.added+len(l.ends)-n)%len(l.ends)] }
	if back(1).File != end.File {
		l.leftOver = [...]uint64{back(1).Offset, back(2).Offset, l.leftOver[0], l.leftOver[1]}
	}
	l.ends[l.added%len(l.ends)] = end
	l.added++
}

func (l *landmarks) passLastCheckpoint(at Point) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lastCheckpoint = at
}

func (l *landmarks) settledFile() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.settled
}

// confirm reports whether a commit has put the position where it is.
func (l *landmarks) confirm(position Point) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !slices.Contains(l.ends[:], position) || slices.Contains(l.leftOver[:], position.Offset) {
		return false
	}
	if position.File == l.lastCheckpoint.File && position.Offset > l.lastCheckpoint.Offset {
		l.settled = position.File
	}
	return true
}

// awaitGroups waits, on MariaDB, for the log up to through, and returns a point before which all is visible.
func (s *session) awaitGroups(ctx context.Context, deadline time.Time, through Point) (Point, error) {
	began, firstGroups, quiet := time.Now(), int64(-1), 0
	visible := through
	var quietAt Point
	err := poll(deadline, func() (bool, error) {
		settled := s.queue.landmarks.settledFile()
		position, err := s.conn.committedPosition(ctx)
		passed, young := position.Compare(through) >= 0, time.Since(began) < ordinaryCommit
		believed := func() bool { return passed && (position.File == settled || s.queue.landmarks.confirm(position)) }
		if err != nil || believed() || !passed && young {
			return passed, err
		}
		groups, err := s.conn.visibleGroups(ctx)
		if firstGroups < 0 {
			firstGroups = groups
		}
		// The reader may have come to the position meanwhile.
		if done := believed() || groups >= firstGroups+2; err != nil || done || young {
			return done, err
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
		quiet++
		if quiet == 1 {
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

func (c *conn) committedPosition(ctx context.Context) (Point, error) {
	status, err := c.pairs(ctx, "SHOW STATUS LIKE 'binlog\\_snapshot\\_%'")
	offset, _ := strconv.ParseUint(status["binlog_snapshot_position"], 10, 64)
	return Point{status["binlog_snapshot_file"], offset}, err
}

// visibleGroups counts the groups that have become visible since the server started.
func (c *conn) visibleGroups(ctx context.Context) (int64, error) {
	status, err := c.pairs(ctx, "SHOW STATUS LIKE 'binlog\\_group\\_commits'")
	groups, _ := strconv.ParseInt(status["binlog_group_commits"], 10, 64)
	return groups, err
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
