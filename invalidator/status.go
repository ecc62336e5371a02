package invalidator

import (
	"errors"
	"fmt"
	"time"

	"github.com/cachecanal/cachecanal/canal"
)

// caughtUpLag is the most that a daemon which counts as caught up can be behind.
const caughtUpLag = 3 * time.Second

// Status is a running invalidator's state at one moment.
type Status struct {
	Streaming bool
	// SourceErr is why the stream was last lost, while it is.
	SourceErr error
	// CompleteAsOf is a time such that each change that was visible then has had its first delete tried. It is zero
	// until the stream has caught up once.
	CompleteAsOf time.Time
	// ReadAsOf is the same without the lag of the server whose log is read. UpstreamErr says why that server is behind
	// its primary or its cluster, while it is.
	ReadAsOf    time.Time
	UpstreamErr error
	// CacheErrs has an error for each Redis master that takes no deletes.
	CacheErrs      []error
	MastersChecked bool
	// EvictionErr is set while Redis can evict a tag that readers do not check.
	EvictionErr error
	// NameErr is set while a daemon of another database may have this pipeline's name.
	NameErr error
	// WaitingKeys counts the failed deletes that are in memory.
	WaitingKeys int
	// Queued is set while the retry queue may have jobs.
	Queued bool
	// PendingSweeps counts requests, of which a template can have several.
	PendingSweeps int
	// ReplicaErrs has an error for each replica that has been behind for some seconds.
	ReplicaErrs []error
	// BrokenRules says, by table, what a migration has taken from a rule.
	BrokenRules map[string]error
	// Saved is the position of the last checkpoint that this process synced, or nil.
	Saved   *canal.Position
	SaveErr error
}

// Status returns the present state.
func (inv *Invalidator) Status() Status {
	s := Status{
		Streaming: inv.streaming.Load(), SourceErr: inv.connTrouble.Err(), CompleteAsOf: *inv.completeAsOf.Load(),
		ReadAsOf: *inv.readAsOf.Load(), UpstreamErr: inv.upstreamTrouble.Err(),
		CacheErrs: inv.Cache.Down(), SaveErr: inv.saveTrouble.Err(), BrokenRules: map[string]error{},
		EvictionErr: inv.evictionTrouble.Err(), NameErr: inv.names.problem(),
	}
	inv.mu.Lock()
	s.MastersChecked = inv.mastersChecked
	inv.mu.Unlock()
	inv.backlog.mu.Lock()
	s.WaitingKeys, s.Queued = inv.backlog.count, inv.backlog.queued
	inv.backlog.mu.Unlock()
	for _, replica := range inv.replicas {
		if _, inDebt := replica.owed(); inDebt {
			s.PendingSweeps++
		}
		if s.PendingSweeps += replica.pendingSweeps(); replica.lagging.Err() != nil {
			s.ReplicaErrs = append(s.ReplicaErrs, replica.lagging.Err())
		}
	}
	s.PendingSweeps += inv.second.pendingSweeps()
	s.PendingSweeps += inv.sweeper.count()
	if saved := inv.saved.Load(); saved != nil {
		// Until the checkpoint says that a sweep is done, a crash would bring it back.
		s.Saved, s.PendingSweeps = &saved.Source.Position, max(s.PendingSweeps, len(saved.Sweeps))
	}
	for rule, err := range inv.view.Load().broken {
		s.BrokenRules[rule.Table] = errors.Join(s.BrokenRules[rule.Table], err)
	}
	return s
}

// NotReady returns the first reason not to rely on the cache, or nil if there is none.
func (s Status) NotReady() error {
	switch lag := time.Since(s.ReadAsOf); {
	case !s.Streaming && s.SourceErr != nil:
		return fmt.Errorf("not following the binlog: %w", s.SourceErr)
	case !s.Streaming:
		return errors.New("not following the binlog")
	case len(s.CacheErrs) > 0:
		return errors.Join(s.CacheErrs...)
	case !s.MastersChecked:
		return errors.New("waiting for Redis")
	case s.EvictionErr != nil:
		return s.EvictionErr
	case s.WaitingKeys > 0:
		return fmt.Errorf("%d failed deletes are being retried", s.WaitingKeys)
	case s.UpstreamErr != nil:
		return s.UpstreamErr
	case s.NameErr != nil:
		return s.NameErr
	case s.CompleteAsOf.IsZero():
		return errors.New("catching up with the binlog")
	case lag > caughtUpLag:
		return fmt.Errorf("%s behind the binlog", lag.Round(time.Second))
	case s.PendingSweeps > 0:
		return errors.Join(append([]error{errors.New("a sweep is pending")}, s.ReplicaErrs...)...)
	case s.SaveErr != nil:
		return fmt.Errorf("cannot save the checkpoint: %w", s.SaveErr)
	case s.Saved == nil:
		return errors.New("no checkpoint has been saved yet")
	}
	return nil
}
