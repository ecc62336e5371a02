// Command cachecanal keeps a Redis cache consistent with MySQL, and measures how well that works.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// A second signal ends the process at once.
	context.AfterFunc(ctx, stop)
	os.Exit(execute(ctx, newRootCommand()))
}

// usageError is a wrong flag, argument or configuration.
type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

// execute returns the exit status: 0 fine, 1 a failure or a finding, 2 wrong usage or configuration.
func execute(ctx context.Context, root *cobra.Command) int {
	parsed := false
	root.PersistentPreRun = func(*cobra.Command, []string) { parsed = true }
	command, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	fmt.Fprintln(root.ErrOrStderr(), "cachecanal:", err)
	if !parsed {
		fmt.Fprintf(root.ErrOrStderr(), "Run '%s --help' for usage.\n", command.CommandPath())
	}
	if !parsed || errors.As(err, new(usageError)) {
		return 2
	}
	return 1
}
