// Stock sells a shop's stock from several processes, once under each lock and once with none.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"
)

var lockKinds = []string{"none", "redis", "redlock", "zookeeper", "mysql"}

// settings describe one sale. Each seller process receives them as JSON.
type settings struct {
	Lock, Key                        string
	Stock, Processes                 int
	Redis, Redlock, ZooKeeper, MySQL string
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:], os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "stock:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, out io.Writer) error {
	if os.Getenv(sellerVariable) != "" {
		return seller(ctx)
	}
	var s settings
	flags := flag.NewFlagSet("stock", flag.ExitOnError)
	locks := flags.String("lock", strings.Join(lockKinds, ","), "the locks to try, separated by commas")
	flags.IntVar(&s.Stock, "stock", 5000, "items in stock")
	flags.IntVar(&s.Processes, "processes", 3, "processes that sell, from 2 to 64")
	flags.StringVar(&s.Redis, "redis", "", "your Redis, as host:port (default: start one)")
	flags.StringVar(&s.Redlock, "redlock", "", "your independent Redis masters, separated by commas (default: start 3)")
	flags.StringVar(&s.ZooKeeper, "zookeeper", "", "your ZooKeeper servers, separated by commas (default: start one)")
	flags.StringVar(&s.MySQL, "mysql", "", "your MySQL, as user:password@tcp(host:port)/ (default: start one)")
	_ = flags.Parse(args) // It exits on an error.
	if s.Stock < 1 || s.Processes < 2 || s.Processes > 64 {
		return errors.New("-stock must be at least 1, and -processes from 2 to 64")
	}
	kinds := strings.Split(*locks, ",")
	for _, kind := range kinds {
		if !slices.Contains(lockKinds, kind) {
			return fmt.Errorf("there is no lock %q: choose from %s", kind, strings.Join(lockKinds, ", "))
		}
	}
	stop, err := startServers(&s, kinds)
	defer stop()
	if err != nil {
		return err
	}

	fmt.Fprintf(out, "%d processes sell a stock of %d.\n\n", s.Processes, s.Stock)
	fmt.Fprintf(out, "%-10s %7s %9s %8s   %s\n", "lock", "sold", "oversold", "seconds", "by process")
	for _, s.Lock = range kinds {
		began := time.Now()
		sales, err := holdSale(ctx, s)
		if err != nil {
			return fmt.Errorf("%s: %w", s.Lock, err)
		}
		sold := 0
		for _, count := range sales {
			sold += count
		}
		fmt.Fprintf(out, "%-10s %7d %9d %8.1f   %v\n", s.Lock, sold, sold-s.Stock, time.Since(began).Seconds(), sales)
		if s.Lock != "none" && sold != s.Stock {
			return fmt.Errorf("%s sold %d of %d", s.Lock, sold, s.Stock)
		}
	}
	return nil
}
