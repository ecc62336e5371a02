package daemon

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cachecanal/cachecanal/internal/monitor"
	"github.com/cachecanal/cachecanal/internal/pause"
	"github.com/cachecanal/cachecanal/internal/state"
	"github.com/cachecanal/cachecanal/internal/trouble"
	"github.com/cachecanal/cachecanal/invalidator"
)

// Options are the daemon's flags.
type Options struct {
	// FromNow skips the first sweep.
	FromNow bool
	Logger  *slog.Logger
}

// RefusedError lists what keeps the daemon from starting.
type RefusedError struct{ Problems []error }

func (e *RefusedError) Error() string { return errors.Join(e.Problems...).Error() }

type daemon struct {
	*Clients
	log *slog.Logger
	// starting says what the start is waiting for, until there is an invalidator.
	starting    *trouble.Log
	invalidator atomic.Pointer[invalidator.Invalidator]
	monitor     *monitor.Monitor
}

// Run runs the daemon until ctx ends, and then drains, saves a checkpoint and returns nil.
func Run(ctx context.Context, clients *Clients, options Options) error {
	c, log := clients.Config, options.Logger
	d := &daemon{Clients: clients, log: log, starting: trouble.New(log, "waiting for MySQL", "MySQL is there")}
	dir, err := state.Lock(c.StateDir, c.Name)
	if err != nil {
		return err
	}
	defer dir.Close()
	checkpoint, err := state.Read(c.StateDir, c.Name)
	if errors.Is(err, state.ErrDamaged) {
		log.Error("starting at the log's end, with a sweep", "error", err)
		options.FromNow = false // This is not a first start: changes have been missed.
	} else if err != nil {
		return err
	}
	d.monitor = monitor.New(c, d.Queue, d.notReady, log)
	stopServing, err := d.serve()
	if err != nil {
		return err
	}
	defer stopServing()
	defer d.monitor.Start(ctx)()

	// The consumer stops last, so that it can take what the final deletes leave.
	consuming, stopConsuming := context.WithCancel(context.WithoutCancel(ctx))
	var consumer sync.WaitGroup
	defer consumer.Wait()
	defer stopConsuming()
	startConsumer := sync.OnceFunc(func() {
		if d.Queue != nil {
			consumer.Go(func() { d.Queue.Consume(consuming, d.monitor.ObserveRetries(d.Cache)) })
		}
	})
	if err := d.awaitServers(ctx, checkpoint, startConsumer); err != nil || ctx.Err() != nil {
		return err
	}

	config := invalidator.Config{
		Name: c.Name, Rules: c.Compiled, Source: d.Source, Replicas: c.MySQL.Replicas, Cache: d.Cache,
		SecondDelete: c.SecondDelete, ScanRate: c.Sweep.ScanRate, DeleteRate: c.Sweep.DeleteRate,
		SkipFirstSweep: options.FromNow, Save: dir.Save, Observe: d.monitor.Observe, Logger: log,
	}
	if d.Queue != nil {
		config.Queue = d.Queue
	}
	from := "the log's end"
	if checkpoint != nil {
		from = checkpoint.Source.Position.Point.String()
	}
	log.Info("following the binlog", "mysql", d.Source.Addr(), "from", from, "rules", len(c.Compiled.List), "listen", c.Listen)
	inv := invalidator.New(config, checkpoint)
	d.invalidator.Store(inv)
	d.monitor.Attach(c, inv)
	if err := inv.Run(ctx); err != nil {
		return fmt.Errorf("halted: %w", err)
	}
	if saved := inv.Status().Saved; saved != nil {
		log.Info("stopped", "checkpoint", saved.Point)
	}
	return nil
}

// awaitServers checks everything, again and again while MySQL is unreachable. It does not wait for Redis, Kafka or
// a replica: the stream must move on without them. usable is called once nothing is known to be wrong.
func (d *daemon) awaitServers(ctx context.Context, checkpoint *invalidator.Checkpoint, usable func()) error {
	for backoff := pause.NewBackoff(100*time.Millisecond, 5*time.Second); ; {
		findings := d.Check(ctx, checkpoint)
		if ctx.Err() != nil {
			return nil
		}
		if refusals := slices.DeleteFunc(findings.Problems(), IsTransient); len(refusals) > 0 {
			return &RefusedError{refusals}
		}
		if usable(); findings.Catalog != nil {
			d.starting.Set(nil)
			for _, finding := range findings.List {
				for _, note := range finding.Notes {
					d.log.Warn(note)
				}
			}
			return nil
		}
		d.starting.Set(findings.Problems()[0])
		_ = backoff.Wait(ctx)
	}
}
