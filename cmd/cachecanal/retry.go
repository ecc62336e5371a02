package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/cachecanal/cachecanal/config"
	"github.com/cachecanal/cachecanal/daemon"
	"github.com/cachecanal/cachecanal/internal/text"
	"github.com/cachecanal/cachecanal/retry"
)

func newRetryCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "retry",
		Short: "Run the Kafka consumer alone, or look at its backlog",
		Long: "Carry out the failed deletes that wait in Kafka. run has this consumer inside; start more of them to share\n" +
			"a large backlog. It needs no MySQL and no rules.",
		Example: "  cachecanal retry -c cachecanal.yaml\n" +
			"  cachecanal retry status",
		Args: cobra.NoArgs,
	}
	settings := addSettings(command)
	command.RunE = withQueue(settings, consume)

	status := &cobra.Command{
		Use:     "status",
		Short:   "Show the backlog and the dead letters",
		Example: "  cachecanal retry status\n  cachecanal retry status --json | jq .jobs",
		Args:    cobra.NoArgs,
	}
	asJSON := status.Flags().Bool("json", false, "print JSON")
	status.RunE = withQueue(settings, func(ctx context.Context, clients *daemon.Clients, _ *slog.Logger) error {
		found, err := clients.Queue.Status(ctx)
		switch {
		case err != nil && found.Jobs > 0:
			return fmt.Errorf("%s has up to %s waiting: %w", clients.Queue.Topic(), text.Count(found.Jobs, "job"), err)
		case err != nil:
			return err
		case *asJSON:
			return json.NewEncoder(status.OutOrStdout()).Encode(found)
		}
		return printQueueStatus(status.OutOrStdout(), clients.Queue, found)
	})

	replay := &cobra.Command{
		Use:   "replay",
		Short: "Move the dead letters that can now be read back to the retry topic",
		Long: "Move the dead letters that this version can read back to the retry topic, as after an upgrade.\n" +
			"The rest stay, and make the exit status 1. Their keys were swept when they became dead letters.",
		Example: "  cachecanal retry replay\n  cachecanal retry replay --discard",
		Args:    cobra.NoArgs,
	}
	discard := replay.Flags().Bool("discard", false, "drop the letters that still cannot be read")
	replay.RunE = withQueue(settings, func(ctx context.Context, clients *daemon.Clients, _ *slog.Logger) error {
		done, err := clients.Queue.Replay(ctx, *discard)
		if err != nil {
			return err
		}
		return printReplayed(replay.OutOrStdout(), done, *discard)
	})
	command.AddCommand(status, replay)
	return command
}

func withQueue(settings *settings, use func(context.Context, *daemon.Clients, *slog.Logger) error) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, _ []string) error {
		clients, log, err := settings.open(config.RetryOnly)
		if err != nil {
			return err
		}
		defer clients.Close()
		if clients.Queue == nil {
			return usageError{fmt.Errorf("%s has no kafka section, so there is no retry queue; fix: set kafka.brokers", settings.path)}
		}
		return use(command.Context(), clients, log)
	}
}

func consume(ctx context.Context, clients *daemon.Clients, log *slog.Logger) error {
	_, problems := clients.Cache.Check(ctx, clients.Config.Name, nil)
	problems = slices.DeleteFunc(append(problems, clients.Queue.Check(ctx)), daemon.IsTransient)
	if err := errors.Join(problems...); err != nil && ctx.Err() == nil {
		return err
	}
	log.Info("consuming failed deletes", "topic", clients.Queue.Topic())
	clients.Queue.Consume(ctx, clients.Names)
	return nil
}

func printQueueStatus(out io.Writer, queue *retry.Queue, status retry.Status) error {
	fmt.Fprintf(out, "%s: %s waiting", queue.Topic(), text.Count(status.Jobs, "job"))
	if !status.Oldest.IsZero() {
		fmt.Fprintf(out, ", the oldest for %s", time.Since(status.Oldest).Round(time.Second))
	}
	fmt.Fprintf(out, "\n%s: %s\n", queue.DeadTopic(), text.Count(status.DeadLetters, "dead letter"))
	if len(status.Partitions) == 0 {
		fmt.Fprintln(out, "The topics do not exist yet. run and retry create them.")
		return nil
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintln(table, "\npartition\twaiting\tstuck\tcommitted\tend\t")
	for _, p := range status.Partitions {
		gap := ""
		if p.HasGap() {
			gap = "  jobs were lost; a consumer will ask for a sweep"
		}
		fmt.Fprintf(table, "%d\t%d\t%d\t%d\t%d\t%s\n", p.ID, p.Waiting(), p.Stuck.Jobs, p.Next, p.End, gap)
	}
	if err := table.Flush(); err != nil || status.Problem == "" {
		return err
	}
	fmt.Fprintln(out, "\nWhy they wait:")
	for line := range strings.SplitSeq(status.Problem, "\n") {
		fmt.Fprintln(out, "  "+text.FixBelow(line, 4))
	}
	return nil
}

func printReplayed(out io.Writer, done retry.Replayed, discarded bool) error {
	fmt.Fprintf(out, "Moved %s back to the retry topic.\n", text.Count(done.Requeued, "job"))
	verb, unreadable := "Kept", 0
	if discarded {
		verb = "Discarded"
	}
	for _, reason := range slices.Sorted(maps.Keys(done.Unreadable)) {
		unreadable += done.Unreadable[reason]
		fmt.Fprintf(out, "%s %s: %s.\n", verb, text.Count(done.Unreadable[reason], "dead letter"), reason)
	}
	if unreadable > 0 && !discarded {
		return fmt.Errorf("%s still cannot be read; fix: upgrade, or drop them with --discard", text.Count(unreadable, "dead letter"))
	}
	return nil
}
