package main

import "github.com/spf13/cobra"

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "cachecanal",
		Short:         "Keep a Redis cache consistent with MySQL",
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(newSimCommand())
	return root
}
