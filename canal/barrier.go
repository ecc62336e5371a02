package canal

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"time"
)

// The server sends a transaction to binlog readers before its storage engine commits it. A delete in that gap
// would let a reader cache the old row for good, so each batch first waits at a barrier.

// barrierNeeds says what kinds of commit a batch holds.
type barrierNeeds struct {
	// gtid is set if any of them has a GTID.
	gtid bool
	// everything is for a batch that stands for the whole log up to its place.
	everything bool
	// xids are its XA commits.
	xids []string
}

const (
	// A transaction's GTID column becomes ANONYMOUS as it is written to the log. A prepared XA transaction stays
	// active for as long as it likes.
	committingAnonymously = "SELECT CONCAT(THREAD_ID, ':', EVENT_ID) FROM performance_schema.events_transactions_current " +
		"WHERE STATE = 'ACTIVE' AND GTID = 'ANONYMOUS' AND (XA_STATE IS NULL OR XA_STATE <> 'PREPARED')"
	committingXA = "SELECT CONCAT(THREAD_ID, ':', EVENT_ID) FROM performance_schema.events_statements_current " +
		"WHERE EVENT_NAME = 'statement/sql/xa_commit' AND END_EVENT_ID IS NULL"
)

// awaitVisible returns once readers of the source can see everything in the batch.
func (s *session) awaitVisible(ctx context.Context, batch *Batch) error {
	needs, c := batch.needs, s.conn
	if !batch.VisibleAt.IsZero() && len(needs.xids) == 0 {
		return nil
	}
	defer func() { batch.VisibleAt = time.Now() }()
	if c.mariaDB {
		if batch.Through.Compare(s.visible) > 0 {
			visible, err := s.awaitGroups(ctx, time.Time{}, batch.Through.Point)
			if err != nil {
				return err
			}
			s.visible = visible
		}
		return c.awaitXACommits(ctx, needs.xids)
	}
	if needs.gtid && s.settings.usesGTIDs && !needs.everything {
		return c.awaitGTIDs(ctx, batch.Through.GTIDs)
	}
	if len(needs.xids) > 0 && !s.settings.usesGTIDs {
		if err := awaitGone(time.Time{}, func() ([]string, error) { return c.column(ctx, committingXA) }); err != nil {
			return err
		}
	}
	return s.awaitCommitting(ctx, time.Time{}, needs.gtid)
}

// awaitCommitting waits, on MySQL, for every transaction that is in the log by now. While gtid_mode is being
// changed, there may be both kinds.
func (s *session) awaitCommitting(ctx context.Context, deadline time.Time, sawGTIDs bool) error {
	if !s.settings.usesGTIDs {
		err := awaitGone(deadline, func() ([]string, error) { return s.conn.column(ctx, committingAnonymously) })
		if err != nil || !sawGTIDs && s.settings.variables["gtid_mode"] == "OFF" {
			return err
		}
	}
	return awaitGone(deadline, func() ([]string, error) {
		// The text is uuid:number#thread:number#thread, and so on for each UUID.
		owned, err := s.conn.value(ctx, "SELECT @@global.gtid_owned")
		return ownedGTID.FindAllString(owned, -1), err
	})
}

var ownedGTID = regexp.MustCompile(`\d+#\d+`)

var errStillWaiting = errors.New("still waiting")

// poll calls done until it is true: at once, as it nearly always is, and then with growing pauses.
func poll(deadline time.Time, done func() (bool, error)) error {
	for pause := 50 * time.Microsecond; ; pause = min(pause*2, 20*time.Millisecond) {
		if ok, err := done(); ok || err != nil {
			return err
		}
		if !deadline.IsZero() && time.Now().After(deadline) {
			return errStillWaiting
		}
		time.Sleep(pause)
	}
}

// awaitGone waits until nothing that list returns now is still listed.
func awaitGone(deadline time.Time, list func() ([]string, error)) error {
	waiting, err := list()
	if err != nil || len(waiting) == 0 {
		return err
	}
	return poll(deadline, func() (bool, error) {
		listed, err := list()
		waiting = slices.DeleteFunc(waiting, func(id string) bool { return !slices.Contains(listed, id) })
		return len(waiting) == 0, err
	})
}

func (c *conn) awaitGTIDs(ctx context.Context, set string) error {
	return poll(time.Time{}, func() (bool, error) {
		timedOut, err := c.value(ctx, "SELECT WAIT_FOR_EXECUTED_GTID_SET(?, 0.2)", set)
		return timedOut == "0", err
	})
}

// awaitXACommits is for MariaDB, whose committed position passes an XA COMMIT early. An application may prepare the
// same XID again at once, and take its time, so the wait has a limit.
func (c *conn) awaitXACommits(ctx context.Context, xids []string) error {
	if len(xids) == 0 {
		return nil
	}
	err := awaitGone(time.Now().Add(silenceLimit), func() ([]string, error) {
		rows, err := c.rows(ctx, "XA RECOVER")
		var listed []string
		for _, row := range rows {
			gtridSize, _ := strconv.Atoi(row[1])
			data := hex.EncodeToString([]byte(row[3]))
			split := min(2*gtridSize, len(data))
			if xid := fmt.Sprintf("%s,%s,%s", data[:split], data[split:], row[0]); slices.Contains(xids, xid) {
				listed = append(listed, xid)
			}
		}
		return listed, err
	})
	if errors.Is(err, errStillWaiting) {
		return nil
	}
	return err
}
