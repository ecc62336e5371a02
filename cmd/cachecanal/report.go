package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/cachecanal/cachecanal/internal/audit"
	"github.com/cachecanal/cachecanal/internal/daemon"
	"github.com/cachecanal/cachecanal/internal/report"
	"github.com/cachecanal/cachecanal/internal/text"
	"github.com/cachecanal/cachecanal/invalidator"
)

func newReportCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "report [DATABASE.TABLE]",
		Short: "Compare the cache with the database, and list the keys that are stuck",
		Long: "Scan the cache for the rules' keys and compare each with its row. A mismatch is checked again after growing\n" +
			"pauses, which tells a delete in flight from a value that is stuck. It needs no daemon, no binlog and only the\n" +
			"SELECT grant, and changes nothing without --repair.\n\n" +
			"It exits with 1 if any key is stuck.",
		Example: "  cachecanal report\n" +
			"  cachecanal report --sample 10000 --html report.html\n" +
			"  cachecanal report shop.users --repair",
		Args: cobra.MaximumNArgs(1),
	}
	settings, flags := addSettings(command), command.Flags()
	var options report.Options
	flags.Var(&options.Sample, "sample", "check only this many keys, or this share of them, drawn at random: 10000 or 1%")
	perSecond := flags.Uint32("rate", 10_000, "check at most this many `keys` a second; 0 is no limit")
	flags.DurationVar(&options.Wait, "wait", 10*time.Second, "how long a wrong value must stay to be stuck")
	flags.BoolVar(&options.Repair, "repair", false, "delete the stuck keys")
	flags.BoolVar(&options.ShowValues, "show-values", false, "include the values that differ, which may be private")
	asJSON := flags.Bool("json", false, "print JSON")
	pagePath := flags.String("html", "", "also write one self-contained page to this `file`")
	command.RunE = func(command *cobra.Command, args []string) error {
		if options.Wait < 0 {
			return usageError{errors.New("--wait is negative; fix: give a duration such as 10s")}
		}
		clients, _, err := settings.openOnce()
		if err != nil {
			return err
		}
		defer clients.Close()
		if options.Rate = int(*perSecond); options.Rate > 0 {
			options.ScanRate = clients.Config.Sweep.ScanRate
		}
		auditor, err := newAuditor(command.Context(), clients, args)
		if err != nil {
			return err
		}
		if err := requireWritable(*pagePath); err != nil {
			return usageError{fmt.Errorf("%w; fix: give --html a file that can be written", err)}
		}
		result, err := runReport(command.Context(), auditor, options)
		if *asJSON {
			err = errors.Join(err, printJSON(command.OutOrStdout(), result))
		} else {
			result.WriteText(command.OutOrStdout())
		}
		if *pagePath != "" {
			var page bytes.Buffer
			err = errors.Join(err, result.WriteHTML(&page), os.WriteFile(*pagePath, page.Bytes(), 0o666))
		}
		switch {
		case err != nil:
			return err
		case result.Stuck > 0:
			return errors.New("found " + text.Count(result.Stuck, "stuck key"))
		case len(result.Problems) > 0:
			return usageError{errors.Join(auditor.Problems...)}
		}
		return nil
	}
	return command
}

// requireWritable finds out before a long scan, and leaves what the file holds.
func requireWritable(path string) error {
	if path == "" {
		return nil
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o666)
	if err != nil {
		return err
	}
	return file.Close()
}

func newAuditor(ctx context.Context, clients *daemon.Clients, tables []string) (*audit.Auditor, error) {
	c := clients.Config
	catalog, err := clients.Source.Describe(ctx, c.Compiled.Watches())
	if err != nil {
		return nil, err
	}
	templates, err := templatesFor(c.Compiled, tables, catalog)
	if err != nil {
		return nil, err
	}
	checkpoint, _ := clients.CheckState()
	return audit.New(ctx, audit.Config{
		Source: clients.Source, Cache: clients.Cache, Templates: templates, Verify: c.Verify, Catalog: catalog,
		Shapes: clients.Pass(catalog, checkpoint).Shapes, StatedZone: c.Source.TimeZone != nil,
		Peers: invalidator.NewPeers(c.Name, clients.Cache),
	})
}

func runReport(ctx context.Context, auditor *audit.Auditor, options report.Options) (*report.Result, error) {
	total, _ := auditor.Cache.Size(ctx) // The scan says what is wrong.
	bar, label := newProgressBar(total, "scanning", true), "scanning"
	options.OnProgress = func(p report.Progress) {
		words, done := "scanning", min(p.Scanned, total-1)
		switch {
		case p.Looked < p.Drawn:
			words, done = "checking the sample", total*p.Looked/p.Drawn
		case p.ScanDone:
			words, done = "watching "+text.Count(p.Waiting, "key")+" that did not match", total-1
		}
		if words != label {
			label = words
			bar.Describe(label)
		}
		_ = bar.Set64(max(done, 0))
	}
	result, err := report.Run(ctx, auditor, options)
	_ = bar.Finish()
	if ctx.Err() != nil {
		err = errors.New("interrupted")
	}
	return result, err
}
