package invalidator

import (
	"context"
	"slices"
	"time"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/internal/pause"
	"github.com/cachecanal/cachecanal/invalidator/rules"
)

// savePeriod is how much of the log a crash has read again, besides the wait for second deletes.
const savePeriod = time.Second

// Checkpoint is all that an [Invalidator] needs in order to carry on after a restart. It can be stored as JSON.
type Checkpoint struct {
	// ID names this daemon's marks, and ServerID its binlog connection.
	ID       string `json:"id"`
	ServerID uint32 `json:"server_id"`
	// Source is past only those changes whose deletes Redis or the queue has, and whose sweeps are listed here.
	Source canal.State `json:"source"`
	// Sweeps, Shapes and Columns are by template ID. Columns has the rule's list, for every template.
	Sweeps  map[string]*rules.Sweep `json:"sweeps,omitempty"`
	Shapes  rules.Shapes            `json:"shapes"`
	Columns map[string][]string     `json:"columns"`
	// Exclude has the rule's patterns, by template ID.
	Exclude map[string][]string `json:"exclude,omitempty"`
	// Settings is nil if they were not recorded.
	Settings *Settings `json:"settings,omitempty"`
	// Masters has the identity of the Redis master at each address.
	Masters map[string]string `json:"masters,omitempty"`
	Era     string            `json:"era"`
	// Acknowledged shows whether a master has gone back in time since.
	Acknowledged Acknowledged `json:"acknowledged,omitzero"`
	// Twins says, by ID, whether each other daemon of this name follows the same database.
	Twins map[string]bool `json:"twins,omitempty"`
	// Queued is set while the retry queue may have jobs.
	Queued bool `json:"queued,omitempty"`
	// SweepRequest is the ID of the last request from a retry consumer that was taken up.
	SweepRequest string `json:"sweep_request,omitempty"`
	// OwedToReplicas lists the replicas after whose catching up a sweep is due.
	OwedToReplicas []string `json:"owed_to_replicas,omitempty"`
	// NewToReplicas is the same for a first sweep, since the replica or a rule is new.
	NewToReplicas []string `json:"new_to_replicas,omitempty"`
}

// Knows reports whether the template was in use when the checkpoint was taken. c may be nil.
func (c *Checkpoint) Knows(template *rules.Template) bool {
	if c == nil {
		return false
	}
	_, known := c.Columns[template.ID()]
	return known
}

// Covers reports whether the checkpoint was taken under these very rules, or more. c may be nil.
func (c *Checkpoint) Covers(set *rules.Set) bool {
	columns := set.WatchedColumns()
	return c != nil && !slices.ContainsFunc(set.Templates, func(t *rules.Template) bool {
		return !c.Knows(t) || !slices.Equal(c.Columns[t.ID()], columns[t.ID()])
	})
}

// restore takes over a checkpoint's unfinished work, and asks for a sweep of each template that it did not cover.
func (inv *Invalidator) restore(from *Checkpoint) {
	inv.id, inv.serverID, inv.era = from.ID, from.ServerID, from.Era
	inv.masters, inv.acknowledged, inv.lastSweepRequest = from.Masters, from.Acknowledged, from.SweepRequest
	if from.settingsOr(inv.Settings).RedisDB != inv.RedisDB {
		inv.masters = nil // Their marks are in the other database.
	}
	inv.backlog.queued = from.Queued && inv.Queue != nil
	if from.Queued && (inv.Queue == nil || !from.hasQueue(inv.Settings)) {
		inv.sweepOutsideLog(rules.FullSweeps(inv.Rules.Templates, rules.CauseRetryGap, "deletes were left in a retry queue that is no longer configured"))
	}
	for cause, owed := range map[canal.Cause][]string{rules.CauseReplica: from.OwedToReplicas, rules.CauseNewRule: from.NewToReplicas} {
		if lacksAny(inv.Replicas, owed) {
			inv.sweepOutsideLog(rules.FullSweeps(inv.Rules.Templates, cause, "rows may be cached from a replica that is no longer configured"))
		}
	}
	for _, template := range inv.Rules.Templates {
		if sweep := from.Sweeps[template.ID()]; sweep != nil {
			inv.sweeper.requestFrom(progress{}, rules.Sweeps{template: sweep})
		}
	}
	inv.newRuleSweeps = from.uncovered(inv.Rules, inv.Settings)
	if len(inv.newRuleSweeps) > 0 {
		inv.sweepOutsideLog(inv.newRuleSweeps)
	}
}

// checkpoint reads the ledger first: work is recorded elsewhere before the ledger lets go of it.
func (inv *Invalidator) checkpoint() *Checkpoint {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	c := &Checkpoint{
		ID: inv.id, ServerID: inv.serverID, Source: inv.ledger.done().state, Era: inv.era, Masters: inv.masters,
		Shapes: inv.view.Load().shapes, Columns: inv.columns, SweepRequest: inv.lastSweepRequest, Sweeps: map[string]*rules.Sweep{},
		Exclude: inv.exclude, Settings: &inv.Settings,
	}
	c.Acknowledged = inv.acknowledged
	_, c.Twins, _ = inv.names.state()
	_, c.Queued = inv.backlog.queueFloor()
	for _, replica := range inv.replicas {
		replica.record(c)
	}
	for template, sweep := range inv.sweeper.open() {
		if twin := c.Sweeps[template.ID()]; twin != nil {
			sweep.Absorb(twin)
		}
		c.Sweeps[template.ID()] = sweep
	}
	return c
}

func (inv *Invalidator) save() error {
	inv.saveSoon.Store(false)
	c := inv.checkpoint()
	if c.Source.IsZero() {
		return nil
	}
	err := inv.Save(c)
	if inv.saveTrouble.Set(err); err == nil {
		inv.saved.Store(c)
	}
	return err
}

func (inv *Invalidator) keepSaving(ctx context.Context) {
	for last := time.Now(); pause.For(ctx, savePeriod/20) == nil; {
		if inv.saveSoon.Load() || inv.saved.Load() == nil && inv.saveTrouble.Err() == nil || time.Since(last) >= savePeriod {
			_ = inv.save() // Deletes go on. The failure is in the log and the status.
			last = time.Now()
		}
	}
}
