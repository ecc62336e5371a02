package canal

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/cachecanal/cachecanal/internal/pause"
	"github.com/cachecanal/cachecanal/internal/trouble"
)

const (
	// samplePeriod is how often the log's end is read. It is the grain of CompleteAsOf.
	samplePeriod = 250 * time.Millisecond
	// settingsPeriod is how often the settings that can change at run time are checked again.
	settingsPeriod = 10 * time.Second
	// addressPeriod is how often a new connection is made, to see where the address leads.
	addressPeriod = 2 * time.Second
	// maxAnchorScan is how much of a file is read to find the event before a first position. A larger file is old
	// enough for its creation time to identify it.
	maxAnchorScan = 16 << 20
	firstEvent    = 4
)

// session is one connection to one server: a dump, and a connection beside it for everything else.
type session struct {
	*stream
	conn     *conn
	settings settings
	queue    *queue
	// lockedOutSince is set while the address refuses our login. It may lead to another server, so from then on the
	// end of this one's log proves nothing.
	lockedOutSince atomic.Pointer[time.Time]
	// resets is how many RESET statements the server had run before the dump began.
	resets string
	// visible is a point before which the barrier has seen every commit become visible, on MariaDB.
	visible Point
}

func (st *stream) runSession(ctx context.Context) error {
	c, err := st.source.connect(ctx)
	if err != nil {
		if !errors.Is(err, ErrUnreachable) {
			return &HaltError{Problems: []error{err}}
		}
		return err
	}
	defer c.close()
	s := &session{stream: st, conn: c}
	if s.settings, err = c.settings(ctx); err != nil {
		return err
	}
	if s.resets, err = c.resets(ctx); err != nil {
		return err
	}
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	group, ctx := errgroup.WithContext(ctx)
	r, err := s.newReader(ctx)
	if err != nil {
		return err
	}
	events, err := s.startDump(ctx, r)
	if isDenied(err) {
		return &HaltError{Problems: []error{c.missingGrant("REPLICATION SLAVE ON *.*", "read the binlog")}}
	} else if err != nil {
		return err
	}
	group.Go(func() error { return r.run(events) })
	group.Go(func() error {
		select {
		case <-r.inPlace:
		case <-ctx.Done():
			return nil
		}
		st.options.OnConnection(nil)
		group.Go(func() error { return s.sample(ctx) })
		group.Go(func() error { return s.watchServer(ctx) })
		return s.deliver(ctx)
	})
	return group.Wait()
}

// newReader decides where to start: at the stored position, by GTID on another server, or at the log's end.
func (s *session) newReader(ctx context.Context) (*reader, error) {
	c, state, lost := s.conn, s.state, s.lost
	if problems := s.settings.halting(c, s.options.Watches, state.Catalog); len(problems) > 0 {
		return nil, &HaltError{Problems: problems}
	}
	r := &reader{
		ctx: ctx, conn: c, usesGTIDs: s.settings.usesGTIDs, inPlace: make(chan struct{}), clientCharsets: map[int]string{},
		rows: rowDecoder{text: textDecoder{zone: c.zone, charsets: c.charsets(ctx)}},
	}
	if !state.IsZero() && lost == nil && state.Position.Server != c.identity {
		executed, err := c.executedGTIDs(ctx)
		if err != nil {
			return nil, err
		}
		seen := state.Position.GTIDs
		if r.byGTID = s.settings.usesGTIDs && seen != "" && hasExecuted(c.mariaDB, executed, seen); !r.byGTID {
			lost = fmt.Errorf("the server is now %s, not %s, and cannot be shown to have all its transactions",
				c.identity, state.Position.Server)
		}
	}
	var doubt *Doubt
	switch {
	case state.IsZero():
		doubt = &Doubt{AllWatches, CauseFirstStart, "there is no earlier position"}
	case lost != nil:
		doubt = &Doubt{AllWatches, CauseLogLost, fmt.Sprintf("cannot resume at %s: %v", state.Position.Point, lost)}
	}
	var err error
	if doubt != nil {
		if state, err = s.stateAtEnd(ctx); err != nil {
			return nil, err
		}
	}
	if state.Catalog, err = c.completeCatalog(ctx, state.Catalog, s.options.Watches); err != nil {
		return nil, err
	}
	gtids, err := parseGTIDSet(c.mariaDB, state.Position.GTIDs)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errOtherLog, err)
	}
	s.queue = newQueue(state, gtids)
	s.queue.completeAsOf = s.completeAsOf
	if doubt != nil {
		*s.queue.pending = Batch{Doubts: []Doubt{*doubt}, Through: state.Position.Progress, needs: barrierNeeds{everything: true}}
	}
	r.queue, r.prepared = s.queue, state.Prepared
	r.tracker = &tracker{
		ctx: ctx, conn: c, watches: s.options.Watches, catalog: state.Catalog, bindings: map[uint64]*binding{},
		doubt: r.doubt, wentAhead: s.queue.distrustSamples, rechecks: rate.NewLimiter(rechecksPerSecond, recheckBurst),
		unchecked: map[TableName]bool{},
	}
	if !r.byGTID {
		r.expected = &state.Position
	}
	return r, r.tracker.noteLiveRead()
}

func (c *conn) executedGTIDs(ctx context.Context) (string, error) {
	if c.mariaDB {
		return c.value(ctx, "SELECT @@global.gtid_binlog_state")
	}
	return c.value(ctx, "SELECT @@global.gtid_executed")
}

func (s *session) stateAtEnd(ctx context.Context) (state State, err error) {
	var gtids string
	if s.conn.mariaDB {
		if gtids, err = s.conn.value(ctx, "SELECT @@global.gtid_binlog_pos"); err != nil {
			return state, err
		}
	}
	end, err := s.conn.logEnd(ctx)
	if err != nil {
		return state, err
	}
	if end.Offset > math.MaxUint32 {
		return state, errors.New("waiting for a binlog file of more than 4 GiB to be closed")
	}
	if s.conn.mariaDB || !s.settings.usesGTIDs {
		end.GTIDs = gtids
	}
	state.Position = Position{Progress: end, Anchor: firstEvent}
	if end.Offset > maxAnchorScan {
		state.Position.Anchor = uint32(end.Offset)
	}
	return state, nil
}

func (s *session) deliver(ctx context.Context) error {
	batch := &Batch{}
	for {
		select {
		case <-s.queue.ready:
		case <-ctx.Done():
			return nil
		}
		if batch = s.queue.take(batch); !batch.empty() {
			if err := s.awaitVisible(ctx, batch); err != nil {
				return fmt.Errorf("wait for a commit to become visible: %w", err)
			}
		}
		if err := s.options.Handle(ctx, batch); err != nil {
			if ctx.Err() != nil {
				return nil // The batch is read again.
			}
			return handlerError{err}
		}
		s.state, s.lost, s.completeAsOf = batch.State, nil, batch.CompleteAsOf
	}
}

// sample keeps noting where the log ends, and watches the server's settings.
func (s *session) sample(ctx context.Context) error {
	var previous Point
	for checked := time.Now(); ; {
		next := sample{at: time.Now()}
		if since := s.lockedOutSince.Load(); since != nil {
			next.at = *since
		}
		end, err := s.conn.logEnd(ctx)
		if err != nil {
			return err
		}
		if next.end = end.Point; next.end.Compare(previous) < 0 {
			return fmt.Errorf("%w: it ended at %s, and now at %s", errOtherLog, previous, next.end)
		}
		previous = next.end
		// Behind the end, knowing that a stretch is visible already saves its barriers and its second deletes.
		if s.queue.lastRead().Compare(next.end) < 0 {
			if s.conn.mariaDB {
				_, err = s.awaitSnapshot(ctx, time.Now().Add(samplePeriod), next.end)
			} else {
				err = s.awaitCommitting(ctx, time.Now().Add(samplePeriod/5), false)
			}
			if err == nil {
				next.visibleAt = time.Now()
			} else if !errors.Is(err, errStillWaiting) {
				return err
			}
		}
		s.queue.addSample(next)

		if time.Since(checked) > settingsPeriod {
			if err := s.checkSettingsAgain(ctx); err != nil {
				return err
			}
			checked = time.Now()
		}
		if pause.For(ctx, samplePeriod) != nil {
			return nil
		}
	}
}

// watchServer ends the session when the dump may have been left in a log that nobody writes any more. The server
// keeps such a connection alive with heartbeats: after a switchover that leaves it running, and after a reset.
func (s *session) watchServer(ctx context.Context) error {
	pool, err := s.source.openPool(silenceLimit)
	if err != nil {
		return err
	}
	defer pool.Close()
	pool.SetMaxIdleConns(0)
	lockedOut := trouble.New(s.source.log, "cannot tell whether this is still the right server; deletes go on", "the login works again")
	for pause.For(ctx, addressPeriod) == nil {
		var identity string
		if err := pool.QueryRowContext(ctx, identityQuery(s.conn.mariaDB)).Scan(&identity); err == nil {
			if identity != s.conn.identity {
				return fmt.Errorf("%s now leads to the server %s, not %s", s.source.Addr(), identity, s.conn.identity)
			}
			s.lockedOutSince.Store(nil)
			lockedOut.Set(nil)
		} else if err = s.source.explainLogin(err); !errors.Is(err, ErrUnreachable) { // One that is full may be the right one.
			s.lockedOutSince.CompareAndSwap(nil, new(time.Now()))
			lockedOut.Set(err)
		}
		if resets, err := s.conn.resets(ctx); err != nil {
			return err
		} else if resets != s.resets {
			return errors.New("the server has run a RESET, so the position is checked again")
		}
	}
	return nil
}

func (c *conn) resets(ctx context.Context) (string, error) {
	status, err := c.pairs(ctx, "SHOW GLOBAL STATUS LIKE 'Com_reset'")
	return status["com_reset"], err
}

func (s *session) checkSettingsAgain(ctx context.Context) error {
	now, err := s.conn.settings(ctx)
	if err != nil {
		return err
	}
	if problems := now.halting(s.conn, nil, nil); len(problems) > 0 {
		return &HaltError{problems, &Doubt{AllWatches, CauseBarrier, "the server's settings changed while it was being followed"}}
	}
	if now.variables["gtid_mode"] != s.settings.variables["gtid_mode"] {
		return errors.New("gtid_mode has changed")
	}
	return nil
}
