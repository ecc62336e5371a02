package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	_ "time/tzdata" // mysql.time_zone must work in an image with no zone files.

	"github.com/redis/go-redis/v9"
	"github.com/spf13/cobra"

	"github.com/cachecanal/cachecanal/config"
	"github.com/cachecanal/cachecanal/daemon"
)

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "cachecanal",
		Short: "Keep a Redis cache consistent with MySQL",
		Long: "cachecanal follows the binlog of MySQL or MariaDB, and deletes the Redis keys of every row that changes.\n\n" +
			"Exit status: 0 fine, 1 a failure or a finding, 2 wrong usage or configuration.",
		Example: "  cachecanal init     # write cachecanal.yaml from the keys that you have\n" +
			"  cachecanal check    # will it work?\n" +
			"  cachecanal run      # the daemon\n" +
			"  cachecanal report   # is the cache right?",
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(newInitCommand())
	root.AddCommand(listingEveryProblem(newRunCommand()), newCheckCommand(), newRetryCommand())
	root.AddCommand(newSweepCommand(), newSimCommand(), newVersionCommand())
	root.AddCommand(newReportCommand(), newWhyCommand(), newBigkeysCommand())
	return root
}

// settings are the flags of every command that reads the configuration.
type settings struct {
	path, logLevel, logFormat string
}

func addSettings(command *cobra.Command) *settings {
	s := &settings{}
	flags := command.PersistentFlags()
	flags.StringVarP(&s.path, "config", "c", "cachecanal.yaml", "the configuration `file`")
	flags.StringVar(&s.logLevel, "log-level", "info", "debug, info, warn or error")
	flags.StringVar(&s.logFormat, "log-format", "text", "text or json")
	// These fail only for a flag that does not exist.
	_ = command.MarkPersistentFlagFilename("config", "yaml", "yml")
	_ = command.RegisterFlagCompletionFunc("log-level", choices("debug", "info", "warn", "error"))
	_ = command.RegisterFlagCompletionFunc("log-format", choices("text", "json"))
	return s
}

func choices(words ...string) cobra.CompletionFunc {
	return cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)
}

func (s *settings) logger() (*slog.Logger, error) {
	var level slog.Level
	if err := level.UnmarshalText([]byte(s.logLevel)); err != nil {
		return nil, usageError{fmt.Errorf("there is no log level %q; fix: use debug, info, warn or error", s.logLevel)}
	}
	var handler slog.Handler
	switch options := (&slog.HandlerOptions{Level: level}); s.logFormat {
	case "text":
		handler = slog.NewTextHandler(os.Stderr, options)
	case "json":
		handler = slog.NewJSONHandler(os.Stderr, options)
	default:
		return nil, usageError{fmt.Errorf("there is no log format %q; fix: use text or json", s.logFormat)}
	}
	log := slog.New(handler)
	redis.SetLogger(redisLog{log})
	return log, nil
}

// redisLog keeps go-redis's own lines, which repeat what is logged here, at the debug level.
type redisLog struct{ *slog.Logger }

func (l redisLog) Printf(ctx context.Context, format string, args ...any) {
	l.DebugContext(ctx, fmt.Sprintf(format, args...))
}

// open reads the configuration and prepares its clients, which the caller closes.
func (s *settings) open(scope config.Scope) (*daemon.Clients, *slog.Logger, error) {
	log, err := s.logger()
	if err != nil {
		return nil, nil, err
	}
	clients, err := s.clients(scope, log)
	return clients, log, err
}

// openOnce is open for a command that ends at its first failure. Its clients are silent unless debugging, since they
// would promise to wait and retry.
func (s *settings) openOnce() (*daemon.Clients, *slog.Logger, error) {
	log, err := s.logger()
	if err != nil {
		return nil, nil, err
	}
	clientLog := slog.New(slog.DiscardHandler)
	if log.Enabled(context.Background(), slog.LevelDebug) {
		clientLog = log
	}
	clients, err := s.clients(config.Everything, clientLog)
	return clients, log, err
}

func (s *settings) clients(scope config.Scope, log *slog.Logger) (*daemon.Clients, error) {
	c, err := config.Load(s.path, scope)
	if err != nil && c != nil {
		return nil, usageError{rulesError{err, c}}
	} else if err != nil {
		return nil, usageError{err}
	}
	return daemon.Open(c, log)
}
