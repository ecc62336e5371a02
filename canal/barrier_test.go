package canal_test

import (
	"context"
	"flag"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/internal/servers"
	"github.com/cachecanal/cachecanal/internal/servertest"
)

var commits = flag.Int("commits", 300, "how many commits of each kind the barrier is raced against")

// commitForms are the ways to commit an update of the row whose id is $.
var commitForms = map[string]string{
	"plain":        "UPDATE shop.t SET n = n + 1 WHERE id = $",
	"xa":           "XA START 'x$'; UPDATE shop.t SET n = n + 1 WHERE id = $; XA END 'x$'; XA PREPARE 'x$'; XA COMMIT 'x$'",
	"xa-one-phase": "XA START 'x$'; UPDATE shop.t SET n = n + 1 WHERE id = $; XA END 'x$'; XA COMMIT 'x$' ONE PHASE",
}

// withAndWithoutGTIDs runs a test once on MariaDB and twice on MySQL.
func (r *rig) withAndWithoutGTIDs(test func(*rig)) {
	if r.run("stock", test); r.mariaDB {
		return
	}
	r.setGlobal("enforce_gtid_consistency", "ON")
	for _, mode := range []string{"OFF_PERMISSIVE", "ON_PERMISSIVE", "ON"} {
		r.exec("SET GLOBAL gtid_mode = " + mode)
	}
	defer r.exec("SET GLOBAL gtid_mode = ON_PERMISSIVE; SET GLOBAL gtid_mode = OFF_PERMISSIVE; SET GLOBAL gtid_mode = OFF")
	r.run("gtids", test)
}

// raceCommits has each writer commit count times, and reads each row the moment that its change is handed on.
// It returns how many reads found an older row.
func (r *rig) raceCommits(form string, writers, count int) (early int) {
	r.exec("DROP TABLE IF EXISTS t; CREATE TABLE t (id INT PRIMARY KEY, n INT, pad TEXT);" +
		"INSERT INTO t (id, n) VALUES (0, 0), (1, 0), (2, 0), (3, 0)")
	f := r.follow(watch("shop.t", "id", "n"))
	ctx, stop := context.WithTimeout(r.t.Context(), 10*servertest.Patience)
	defer stop()
	var group errgroup.Group
	// A writer waits for its change, so that the reader is never behind, where there is no race.
	handed := make([]chan struct{}, writers)
	for id := range writers {
		writer := r.connect()
		handed[id] = make(chan struct{}, 1)
		group.Go(func() error {
			for range count {
				if _, err := writer.ExecContext(r.t.Context(), strings.ReplaceAll(form, "$", strconv.Itoa(id))); err != nil {
					stop()
					return err
				}
				select {
				case <-handed[id]:
				case <-ctx.Done():
					return nil
				}
			}
			return nil
		})
	}
	left := writers * count
	err := r.source.Follow(ctx, canal.Options{Watches: f.watches, From: f.state, ServerID: canal.NewServerID(),
		Handle: func(ctx context.Context, batch *canal.Batch) error {
			for _, change := range batch.Changes {
				var id, n int
				if err := r.session.QueryRowContext(ctx, "SELECT id, n FROM t WHERE id = "+show(change.After[:1])).Scan(&id, &n); err != nil {
					return err
				}
				if strconv.Itoa(n) != show(change.After[1:]) {
					early++
				}
				handed[id] <- struct{}{}
				if left--; left == 0 {
					stop()
				}
			}
			if len(batch.Doubts) > 0 {
				return fmt.Errorf("doubts: %v", batch.Doubts)
			}
			return nil
		},
	})
	stop()
	require.NoError(r.t, group.Wait())
	require.ErrorIs(r.t, err, context.Canceled)
	return early
}

func TestNoChangeComesBeforeItIsVisible(t *testing.T) {
	onEachServer(t, func(r *rig) {
		r.withAndWithoutGTIDs(func(r *rig) {
			const writers = 4
			for name, form := range commitForms {
				early := r.raceCommits(form, writers, *commits/writers)
				r.t.Logf("%s: %d of %d changes came early", name, early, *commits)
				assert.Zero(r.t, early, name)
			}
		})
	})
}

// holdCommits returns what to run before and after a commit.
//
// With semi-synchronous replication and no replica, the server sends each commit and then holds it back from
// readers until a time-out. That makes the gap, which is otherwise microseconds, certain.
func (r *rig) holdCommits(milliseconds string) (hold, release string) {
	prefix := "rpl_semi_sync_source_"
	if r.mariaDB {
		prefix = "rpl_semi_sync_master_"
		r.setGlobal(prefix+"wait_point", "AFTER_SYNC")
	} else if !r.has(prefix + "enabled") {
		r.exec("INSTALL PLUGIN rpl_semi_sync_source SONAME 'semisync_source.so'")
	}
	r.setGlobal(prefix+"timeout", milliseconds)
	// After one time-out the server stops waiting, until it is turned on again.
	return "SET GLOBAL " + prefix + "enabled = ON; ", "; SET GLOBAL " + prefix + "enabled = OFF"
}

func TestNoChangeComesWhileItsCommitIsHeld(t *testing.T) {
	onEachServer(t, func(r *rig) {
		hold, release := r.holdCommits("300")
		r.withAndWithoutGTIDs(func(r *rig) {
			for name, form := range commitForms {
				last := strings.LastIndex(form, ";") + 1
				assert.Zero(r.t, r.raceCommits(form[:last]+hold+form[last:]+release, 1, 2), name)
			}
		})
	})
}

const fillsTheLog = "UPDATE shop.t SET n = n + 1, pad = REPEAT('x', 5000) WHERE id = $"

func TestNoChangeComesEarlyAroundARotation(t *testing.T) {
	onEachServer(t, func(r *rig) {
		r.setGlobal("max_binlog_size", "4096")
		hold, release := r.holdCommits("400")
		assert.Zero(r.t, r.raceCommits(hold+fillsTheLog+release, 1, 2), "a commit that is held")
		assert.Zero(r.t, r.raceCommits(fillsTheLog, 4, *commits/60), "each commit rotates")
		assert.Zero(r.t, r.raceCommits(commitForms["plain"], 4, *commits/4), "some commits rotate")
	})
}

// MariaDB then shows the commit's offset in the old file under the new file's name, and later a smaller one.
func TestAFlushDuringASlowCommitIsNoReset(t *testing.T) {
	onEachServer(t, func(r *rig) {
		hold, release := r.holdCommits("400")
		flusher := r.connect()
		var flushing errgroup.Group
		flushing.Go(func() error {
			err := servers.Until(servertest.Patience, func() error {
				var name string
				return flusher.QueryRowContext(r.t.Context(), "SHOW GLOBAL STATUS WHERE "+
					"Variable_name LIKE 'Rpl_semi_sync_%_wait_sessions' AND Value > 0").Scan(&name, &name)
			})
			if err == nil {
				_, err = flusher.ExecContext(r.t.Context(), "FLUSH BINARY LOGS")
			}
			return err
		})
		assert.Zero(r.t, r.raceCommits(hold+fillsTheLog+release, 1, 3))
		require.NoError(r.t, flushing.Wait())
	})
}
