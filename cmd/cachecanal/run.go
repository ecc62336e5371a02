package main

import (
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/cachecanal/cachecanal/config"
	"github.com/cachecanal/cachecanal/daemon"
)

func newRunCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "run",
		Short: "Follow the binlog and delete the keys of changed rows",
		Long: "Follow the binlog and delete the keys of changed rows, with the Kafka consumer inside.\n\n" +
			"With no checkpoint it starts at the log's end and sweeps the rules' keys once, since it cannot know what it\n" +
			"missed. It waits for a server that is unreachable. SIGTERM drains, saves a checkpoint and exits with 0.\n" +
			"SIGHUP reloads the rules; a bad file keeps the old ones.",
		Example: "  cachecanal run -c /etc/cachecanal/cachecanal.yaml\n" +
			"  cachecanal run --dry-run   # what would each change delete?\n" +
			"  cachecanal run --from-now --log-format json",
		Args: cobra.NoArgs,
	}
	settings := addSettings(command)
	var options daemon.Options
	command.Flags().BoolVar(&options.FromNow, "from-now", false, "with no checkpoint, trust the cache as it is and skip the first sweep")
	dryRun := command.Flags().Bool("dry-run", false, "print each new change's keys; leave Redis, Kafka and the checkpoint alone")
	command.RunE = func(command *cobra.Command, _ []string) error {
		reload := make(chan os.Signal, 1)
		if !*dryRun { // That one should end with its terminal.
			signal.Notify(reload, syscall.SIGHUP)
		}
		clients, log, err := settings.open(config.Everything)
		if err != nil {
			return err
		}
		defer clients.Close()
		if *dryRun {
			return daemon.DryRun(command.Context(), clients, command.OutOrStdout(), log)
		}
		if os.Getenv("GOGC") == "" {
			paceCollections()
		}
		options.Logger, options.Reload = log, reload
		return daemon.Run(command.Context(), clients, options)
	}
	return command
}
