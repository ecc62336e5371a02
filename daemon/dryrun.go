package daemon

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/internal/trouble"
	"github.com/cachecanal/cachecanal/invalidator/rules"
)

// DryRun follows the log from its end until ctx ends, and prints what each change would delete. It uses only MySQL.
func DryRun(ctx context.Context, clients *Clients, out io.Writer, log *slog.Logger) error {
	checkpoint, _ := clients.CheckState()
	servers, reviews, _ := clients.checkSource(ctx, checkpoint, nil)
	if problems := (Findings{List: slices.Concat(servers, reviews)}).Problems(); len(problems) > 0 {
		return &RefusedError{problems}
	}
	set := clients.Config.Compiled
	p := &dryRunPrinter{rules: set, expander: rules.NewExpander(set), out: bufio.NewWriter(out), log: log}
	err := clients.Source.Follow(ctx, canal.Options{
		// The daemon's own id would throw the daemon off the server.
		Watches: set.Watches(), ServerID: canal.NewServerID(), Handle: p.print,
		OnConnection: trouble.New(log, "waiting for MySQL", "following the binlog again").Set,
	})
	if ctx.Err() != nil {
		return nil
	}
	return err
}

type dryRunPrinter struct {
	rules    *rules.Set
	expander *rules.Expander
	catalog  *canal.Catalog
	out      *bufio.Writer
	log      *slog.Logger
}

func (p *dryRunPrinter) print(_ context.Context, batch *canal.Batch) error {
	if batch.State.Catalog != p.catalog {
		p.catalog = batch.State.Catalog
		p.expander.SetShapes(rules.Shapes{}.With(p.rules, p.catalog))
	}
	for _, doubt := range batch.Doubts {
		if doubt.Cause == canal.CauseFirstStart {
			p.log.Info("dry run: following the binlog from its end, and deleting nothing")
			continue
		}
		table := "every table"
		if doubt.Watch != canal.AllWatches {
			table = p.rules.List[doubt.Watch].Table
		}
		p.line(batch.Through.Point, string(doubt.Cause), table, canal.Batch{Doubts: []canal.Doubt{doubt}})
	}
	for i, change := range batch.Changes {
		verb := "update"
		switch {
		case change.Cascade != nil:
			verb = "cascade"
		case change.Before == nil:
			verb = "insert"
		case change.After == nil:
			verb = "delete"
		}
		p.line(batch.Transactions[change.Transaction].Start, verb, p.rules.List[change.Watch].Table, canal.Batch{Changes: batch.Changes[i : i+1]})
	}
	return p.out.Flush()
}

func (p *dryRunPrinter) line(at canal.Point, verb, table string, batch canal.Batch) {
	job := p.expander.Expand(&batch)
	var targets, sweeps []string
	for _, key := range job.Targets {
		targets = append(targets, key.String())
	}
	for template := range job.Sweeps {
		sweeps = append(sweeps, "a sweep of "+template.Text)
	}
	slices.Sort(sweeps)
	if len(targets)+len(sweeps) == 0 {
		targets = []string{"no key"}
	}
	fmt.Fprintf(p.out, "%s  %s %s: %s\n", at, verb, table, strings.Join(append(targets, sweeps...), ", "))
}
