package daemon

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"strings"

	"github.com/cachecanal/cachecanal/config"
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
		d.monitor.BeginReload()
		next, needRestart, err := d.readRules(ctx, running)
		if ctx.Err() != nil {
			return nil
		}
		if d.monitor.EndReload(needRestart, err); len(needRestart) > 0 {
			d.log.Warn("only rules are reloaded; the file's other changes need a restart", "fields", strings.Join(needRestart, ","))
		}
		switch {
		case err != nil:
			d.log.Error("cannot reload; keeping the old rules", "error", err)
		case next == running:
			d.log.Info("reloaded; the rules are the same")
		default:
			return next
		}
	}
}

// readRules returns running itself if the file has its rules. needRestart names the other fields that differ.
func (d *daemon) readRules(ctx context.Context, running *config.Config) (next *config.Config, needRestart []string, _ error) {
	loaded, err := config.Load(running.Path, config.Everything)
	if loaded == nil {
		return nil, nil, err
	}
	next = running.WithRulesOf(loaded)
	needRestart = changedFields("", reflect.ValueOf(next.File), reflect.ValueOf(loaded.File))
	if err != nil {
		return nil, needRestart, err
	}
	// Rules that are running need no check, which a server that is down would fail.
	if reflect.DeepEqual(next.Rules, running.Rules) {
		return running, needRestart, nil
	}
	clients := *d.Clients
	clients.Config = next
	d.Cache.ExpectKeys(slices.Concat(running.Compiled.KeyPrefixes(), next.Compiled.KeyPrefixes()))
	findings := clients.Check(ctx, d.saved.Load())
	problems := findings.Problems()
	if findings.Catalog != nil { // As at start-up, only MySQL has to be there.
		problems = slices.DeleteFunc(problems, IsTransient)
	}
	if len(problems) == 0 {
		d.logNotes(findings)
	}
	return next, needRestart, errors.Join(problems...)
}

// changedFields names the fields that differ, as the file does. It leaves out their values, which may be secrets.
func changedFields(name string, was, now reflect.Value) (names []string) {
	if reflect.DeepEqual(was.Interface(), now.Interface()) {
		return nil
	}
	if was, now = reflect.Indirect(was), reflect.Indirect(now); was.Kind() != reflect.Struct || now.Kind() != reflect.Struct {
		return []string{name}
	}
	for field, value := range was.Fields() {
		inner := strings.TrimPrefix(name+"."+field.Tag.Get("yaml"), ".")
		names = append(names, changedFields(inner, value, now.FieldByIndex(field.Index))...)
	}
	return names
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
