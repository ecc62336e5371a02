// Demo runs the daemon on real servers under a small shop, through a Redis outage, and then audits the cache.
// `make demo` builds and runs it.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/cachecanal/cachecanal/internal/servers"
)

// interrupted is the exit status that a shell gives for Ctrl-C.
const interrupted = 130

type settings struct {
	daemon, database string
	keep             bool
}

func main() {
	var s settings
	flag.BoolVar(&s.keep, "keep", false, "keep running afterwards, for your own SQL")
	flag.StringVar(&s.database, "database", "", "mysql or mariadb (default: the first that is installed)")
	flag.StringVar(&s.daemon, "daemon", "bin/cachecanal", "the built cachecanal")
	flag.Parse()
	if flag.NArg() > 0 || s.database != "" && s.database != string(servers.MySQL) && s.database != string(servers.MariaDB) {
		flag.Usage()
		os.Exit(2)
	}
	// A closed terminal or pipe must not skip the clean-up either.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	err := run(ctx, s, newScreen(os.Stdout))
	wasInterrupted := ctx.Err() != nil
	stop()
	if err != nil && wasInterrupted {
		os.Exit(interrupted)
	} else if err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, s settings, out *screen) (err error) {
	out.line("")
	out.line("  %s  %s", out.paint(bold, "cachecanal demo"), "A shop that never deletes a cache key, and the daemon that does it instead.")
	out.line("")
	st := &stage{}
	defer func() {
		st.close()
		out.line("")
		out.line("  %s", out.paint(faint, "The servers are stopped and their files removed."))
		if err == nil && !s.keep {
			out.line("  Try your own SQL:  %s", out.paint(cyan, "make demo ARGS=-keep"))
			out.line("  See the races:     %s", out.paint(cyan, s.daemon+" sim"))
		}
	}()
	if err := st.start(ctx, s, out); err != nil {
		return err
	}
	if err := (tour{st, out}).run(ctx); err != nil || !s.keep {
		return err
	}
	return prompt{st, out}.run(ctx, os.Stdin)
}
