package daemon

import (
	"context"
	"errors"
	"reflect"
	"slices"

	"github.com/cachecanal/cachecanal/internal/config"
	"github.com/cachecanal/cachecanal/invalidator"
)

// awaitNewRules returns the running configuration with other rules, once a reload has brought some that work. It
// returns nil when ctx ends.
func (d *daemon) awaitNewRules(ctx context.Context, running *config.Config) *config.Config {
	for {
		select {
		case <-d.options.Reload:
		case <-ctx.Done():
			return nil
		}
		next, err := d.readRules(ctx, running)
		switch {
		case ctx.Err() != nil:
			return nil
		case err != nil:
			d.log.Error("cannot reload; keeping the old rules", "error", err)
		case reflect.DeepEqual(next.Rules, running.Rules):
			d.log.Info("reloaded; the rules are the same")
		default:
			return next
		}
	}
}

func (d *daemon) readRules(ctx context.Context, running *config.Config) (*config.Config, error) {
	loaded, err := config.Load(running.Path, config.Everything)
	if err != nil {
		return nil, err
	}
	next := running.WithRulesOf(loaded)
	if !reflect.DeepEqual(next.File, loaded.File) {
		d.log.Warn("only rules are reloaded; the file's other changes need a restart")
	}
	clients := *d.Clients
	clients.Config = next
	findings := clients.Check(ctx, d.saved.Load())
	problems := findings.Problems()
	if findings.Catalog != nil { // As at start-up, only MySQL has to be there.
		problems = slices.DeleteFunc(problems, IsTransient)
	}
	if len(problems) == 0 {
		d.logNotes(findings)
	}
	return next, errors.Join(problems...)
}

// follow runs one set of rules until ctx ends, or until a reload brings the next set, which it returns.
func (d *daemon) follow(ctx context.Context, c *config.Config) (*config.Config, error) {
	running, stop := context.WithCancelCause(ctx)
	reloaded := make(chan *config.Config, 1)
	go func() {
		reloaded <- d.awaitNewRules(running, c)
		stop(invalidator.ErrHandOver)
	}()
	err := d.invalidate(running, c)
	stop(nil)
	if next := <-reloaded; err == nil && ctx.Err() == nil {
		return next, nil
	}
	return nil, err
}
