package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"text/tabwriter"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/cachecanal/cachecanal/internal/text"
	"github.com/cachecanal/cachecanal/invalidator/rules"
	"github.com/cachecanal/cachecanal/report/bigkeys"
)

func newBigkeysCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "bigkeys",
		Short: "List the keys that are large enough to stall Redis",
		Long: "Scan every master and list the long strings and large collections, largest first and by rule. It also says\n" +
			"if Redis will fail once it is full. It reads no value, and needs neither KEYS nor CONFIG.\n\n" +
			"It exits with 1 if there is a big key.",
		Example: "  cachecanal bigkeys\n  cachecanal bigkeys --bytes 1MB --elements 100000 --json",
		Args:    cobra.NoArgs,
	}
	settings, flags := addSettings(command), command.Flags()
	size := flags.String("bytes", "10KB", "list strings over this `size`")
	elements := flags.Uint32("elements", 5000, "list collections over this `number` of elements")
	top := flags.Uint32("top", 20, "list this `number` of keys for each rule")
	perSecond := flags.Uint32("rate", 50_000, "measure at most this many `keys` a second; 0 is no limit")
	asJSON := flags.Bool("json", false, "print JSON")
	command.RunE = func(command *cobra.Command, _ []string) error {
		bytes, err := humanize.ParseBytes(*size)
		if err != nil || *top == 0 {
			return usageError{errors.New("--bytes must be a size, and --top at least 1; fix: write them as in --bytes 10KB --top 20")}
		}
		clients, log, err := settings.openOnce()
		if err != nil {
			return err
		}
		defer clients.Close()
		ctx, set := command.Context(), clients.Config.Compiled
		var shapes rules.Shapes
		if catalog, err := set.Describe(ctx, clients.Source); err != nil {
			log.Warn("keys are not grouped by rule, since the tables cannot be read", "error", err)
		} else {
			shapes = shapes.With(set, catalog)
		}
		total, err := clients.Cache.Size(ctx)
		if err != nil {
			return err
		}
		bar := newProgressBar(total, "measuring", true)
		result, err := bigkeys.Find(ctx, clients.Cache, bigkeys.Options{
			Bytes: int64(min(bytes, 1<<40)), Elements: int64(*elements), Top: int(*top), Rate: int(*perSecond),
			Owners: set.Owners(shapes), KeepTags: len(set.UncheckedTags()) > 0,
			OnStep: func(scanned int64) { _ = bar.Set64(min(scanned, total)) },
		})
		_ = bar.Finish()
		if err != nil {
			return err
		}
		out := command.OutOrStdout()
		if *asJSON {
			err = printJSON(out, result)
		} else {
			printBigKeys(out, result)
			fmt.Fprintf(out, "%s of %s over %s or %s.\n", text.Number(result.Big), text.Count(result.Scanned, "key"),
				humanize.Bytes(bytes), text.Count(int64(*elements), "element"))
		}
		if err == nil && result.Big > 0 {
			return errors.New("found " + text.Count(result.Big, "big key"))
		}
		return err
	}
	return command
}

func printBigKeys(out io.Writer, result *bigkeys.Result) {
	for _, group := range result.Groups {
		fmt.Fprintf(out, "%s: %s\n", cmp.Or(group.Rule, "No rule"), text.Count(group.Count, "big key"))
		table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
		for _, key := range group.Keys {
			size, kind := humanize.Bytes(uint64(key.Size)), key.Type
			if key.Type != "string" {
				size, kind = "", kind+" of "+text.Number(key.Size)
				if key.Memory > 0 {
					size = humanize.Bytes(uint64(key.Memory))
				}
			}
			fmt.Fprintf(table, "  %7s\t%s\t%s\t%s\n", size, kind, key.Master, text.Key(key.Key))
		}
		_ = table.Flush()
		if more := group.Count - int64(len(group.Keys)); more > 0 {
			fmt.Fprintf(out, "  ... and %s more (--top lists them)\n", text.Number(more))
		}
		fmt.Fprintln(out)
	}
	for _, note := range result.Notes {
		fmt.Fprintf(out, "note: %s\n", text.FixBelow(note, 2))
	}
}
