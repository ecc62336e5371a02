package main

import (
	"github.com/spf13/cobra"

	"github.com/cachecanal/cachecanal/internal/config"
	"github.com/cachecanal/cachecanal/internal/daemon"
)

func newRunCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "run",
		Short: "Follow the binlog and delete the keys of changed rows",
		Long: "Follow the binlog and delete the keys of changed rows, with the Kafka consumer inside.\n\n" +
			"With no checkpoint it starts at the log's end and sweeps the rules' keys once, since it cannot know what it\n" +
			"missed. It waits for a server that is unreachable. SIGTERM drains, saves a checkpoint and exits with 0.",
		Example: "  cachecanal run -c /etc/cachecanal/cachecanal.yaml\n" +
			"  cachecanal run --from-now --log-format json",
		Args: cobra.NoArgs,
	}
	settings := addSettings(command)
	var options daemon.Options
	command.Flags().BoolVar(&options.FromNow, "from-now", false, "with no checkpoint, trust the cache as it is and skip the first sweep")
	command.RunE = func(command *cobra.Command, _ []string) error {
		clients, log, err := settings.open(config.Everything)
		if err != nil {
			return err
		}
		defer clients.Close()
		options.Logger = log
		return daemon.Run(command.Context(), clients, options)
	}
	return command
}
