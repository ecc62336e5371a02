package simulator

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/cachecanal/cachecanal/strategies"
)

// This file is what a scenario's actors do. The order in which they do it is play.go's.

const (
	daemonLane  = "daemon"
	replicaLane = "replica"
	redisLane   = "redis"
)

func (p *play) cast(strategy strategies.Strategy) error {
	if p.scenario.Warm {
		entry := strategies.Entry{Key: stockKey, Value: []byte(strconv.Itoa(InitialStock))}
		if err := p.servers.Store.Set(p.ctx, []strategies.Entry{entry}); err != nil {
			return err
		}
	}
	options := strategies.Options{
		Strategy: strategy, Runtime: p.world, Hooks: strategies.Hooks{Error: func(string, error) {}},
	}
	if p.scenario.Bounded && strategy.Leased {
		options.MaxStaleness, p.bounded = maxStaleness, true
	}
	if p.scenario.DaemonDown && strategy.Daemon {
		p.enter(daemonLane, &part{}, func() {
			p.record(Step{Lane: daemonLane, Action: "goes down"})
			p.world.sleep(maxStaleness + time.Second)
		})
	}
	if p.scenario.Tagged {
		if !strategy.Leased {
			return errors.New("tags need a leased strategy")
		}
		p.enter(redisLane, &part{}, func() {
			_ = p.step(internal, "evicts the tag", func() error { return p.servers.Store.Delete(p.ctx, p.tags()) })
		})
	}
	var previous *part
	for i := range p.scenario.Readers + p.scenario.Writers {
		cache, err := strategies.NewOnStore[int](p.store, options)
		if err != nil {
			return err
		}
		if writer := i - p.scenario.Readers; writer >= 0 {
			p.writing++
			p.enter(laneName("writer", writer, p.scenario.Writers), &part{writer: true}, func() {
				p.write(cache, InitialStock-1-writer, strategy.Daemon && !p.scenario.DaemonDown)
			})
			continue
		}
		previous = &part{reader: true, follows: previous}
		p.enter(laneName("reader", i, p.scenario.Readers), previous, func() { p.read(cache) })
	}
	return nil
}

func laneName(role string, index, count int) string {
	if count == 1 {
		return role
	}
	return fmt.Sprintf("%s %c", role, 'A'+index)
}

func (p *play) enter(lane string, role *part, body func()) {
	p.world.spawn(&process{name: lane}, role, body)
}

func (p *play) read(cache *strategies.Cache[int]) {
	database := p.servers.Database
	if p.scenario.ReadFrom == Snapshot {
		_ = p.step(internal, "BEGIN", func() error { return database.CopyTo(p.ctx, Snapshot) })
	}
	get := cache.Get
	if p.scenario.Tagged {
		get = func(ctx context.Context, key string, load func(context.Context) (int, error)) (int, error) {
			return cache.GetTagged(ctx, key, p.tags(), load)
		}
	}
	stock, err := get(p.ctx, stockKey, func(context.Context) (stock int, err error) {
		err = p.perform(operation{
			kind: databaseRead,
			apply: func() (err error) {
				p.history.Loads++
				stock, err = database.Read(p.ctx, p.scenario.ReadFrom)
				return err
			},
			describe: func() string { return "SELECT → " + strconv.Itoa(stock) },
		})
		return stock, err
	})
	step := Step{Lane: p.world.living().process.name, Action: "returns " + strconv.Itoa(stock), Returned: &stock}
	if err != nil {
		step.Action, step.Returned = "fails", nil
	}
	p.record(step)
}

func (p *play) write(cache *strategies.Cache[int], stock int, daemon bool) {
	defer func() { p.writing-- }()
	if p.scenario.Tagged {
		_ = cache.Write(p.ctx, p.tags(), func(context.Context, *strategies.Change[int]) error { return p.commit(stock, daemon) })
		return
	}
	// The only error is a commit's lost reply, which the history shows.
	_ = cache.Write(p.ctx, []string{stockKey}, func(_ context.Context, change *strategies.Change[int]) error {
		change.Set(stockKey, stock)
		return p.commit(stock, daemon)
	})
}

func (p *play) commit(stock int, daemon bool) error {
	database, visible, replicated := p.servers.Database, p.world.NewSignal(), p.world.NewSignal()
	log := func() error {
		if daemon {
			p.enter(daemonLane, &part{}, func() { p.invalidate(visible, replicated) })
		}
		return database.Update(p.ctx, stock)
	}
	publish := func() error {
		visible.Fire()
		if p.scenario.ReadFrom == Replica {
			p.enter(replicaLane, &part{}, func() {
				_ = p.step(internal, "catches up", func() error { return database.CopyTo(p.ctx, Replica) })
				replicated.Fire()
			})
		}
		return database.Commit(p.ctx)
	}
	if p.scenario.EarlyEvent {
		err := p.step(databaseWrite, "binlog has "+strconv.Itoa(stock), log)
		_ = p.step(internal, "COMMIT "+strconv.Itoa(stock), publish)
		return err
	}
	return p.step(databaseWrite, "COMMIT "+strconv.Itoa(stock), func() error {
		if err := log(); err != nil {
			return err
		}
		return publish()
	})
}

// invalidate is the daemon's work for one transaction.
func (p *play) invalidate(visible, replicated strategies.Signal) {
	if p.scenario.DaemonWaits {
		visible.Wait(p.ctx, never)
	}
	if p.scenario.Tagged {
		p.emptyTag()
		return
	}
	deleteWithRetry(p.ctx, p.world, p.store, stockKey)
	if p.scenario.DaemonWaits && p.scenario.ReadFrom == Replica {
		replicated.Wait(p.ctx, never)
		deleteWithRetry(p.ctx, p.world, p.store, stockKey)
	}
	p.world.sleep(secondDelete)
	deleteWithRetry(p.ctx, p.world, p.store, stockKey)
}

func (p *play) tags() []string {
	if p.scenario.Tagged {
		return []string{stockTag}
	}
	return nil
}

// emptyTag is the daemon's first pass over a tag. Under a lease, that has to be enough.
func (p *play) emptyTag() {
	member := false
	_ = p.step(internal, "SSCAN", func() error {
		member = p.memory.find(stockTag).members[stockKey]
		return nil
	})
	if !member {
		return
	}
	deleteWithRetry(p.ctx, p.world, p.store, stockKey)
	_ = p.step(internal, "SREM", func() error {
		delete(p.memory.find(stockTag).members, stockKey)
		return nil
	})
	deleteWithRetry(p.ctx, p.world, p.store, stockKey)
}

func deleteWithRetry(ctx context.Context, w *world, store strategies.Store, key string) {
	for store.Delete(ctx, []string{key}) != nil {
		w.sleep(retryPause)
	}
}

func (p *play) step(kind operationKind, action string, apply func() error) error {
	return p.perform(operation{kind, apply, func() string { return action }})
}
