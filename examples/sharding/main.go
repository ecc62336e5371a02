// Sharding measures how many keys move, and how many reads then miss, when a fifth Redis shard joins four.
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/cachecanal/cachecanal/internal/servers"
)

const shards = 5

// result counts the keys that changed shard, and the reads that missed afterwards.
type result struct{ moved, missed int }

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:], os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "sharding:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, out io.Writer) error {
	flags := flag.NewFlagSet("sharding", flag.ExitOnError)
	count := flags.Int("keys", 20000, "how many keys to cache")
	theirs := flags.String("redis", "", "five of your Redis servers, separated by commas; leaves out Cluster")
	_ = flags.Parse(args) // It exits on an error.
	if *count < 1 || *count > 1_000_000 {
		return errors.New("-keys must be from 1 to 1000000")
	}
	dir, err := os.MkdirTemp("", "sharding")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	addrs := strings.Split(*theirs, ",")
	if *theirs == "" {
		addrs = nil
		for range shards {
			server, err := servers.StartRedis(dir)
			if err != nil {
				return err
			}
			defer server.Close()
			addrs = append(addrs, server.Addr)
		}
	}
	if len(addrs) != shards || len(slices.Compact(slices.Sorted(slices.Values(addrs)))) != shards {
		return fmt.Errorf("-redis needs %d different addresses", shards)
	}

	fmt.Fprintf(out, "A fifth shard joins four that hold %d keys.\n\n", *count)
	fmt.Fprintf(out, "%-16s %12s %14s\n", "placement", "keys moved", "reads missed")
	measure := func(name string, grow func(keys []string) (result, error)) error {
		keys, prefix := make([]string, *count), "cachecanal:example:sharding:"+rand.Text()+":"
		for i := range keys {
			keys[i] = prefix + strconv.Itoa(i)
		}
		r, err := grow(keys)
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		percent := 100 / float64(*count)
		fmt.Fprintf(out, "%-16s %11.1f%% %13.1f%%\n", name, float64(r.moved)*percent, float64(r.missed)*percent)
		return nil
	}
	err = measure("modulo", func(keys []string) (result, error) { return growRing(ctx, addrs, keys, newModulo) })
	if err == nil {
		err = measure("Ring", func(keys []string) (result, error) { return growRing(ctx, addrs, keys, nil) })
	}
	if err == nil && *theirs == "" {
		err = measure("Cluster", func(keys []string) (result, error) { return growCluster(ctx, dir, keys) })
	}
	return err
}

// forEach runs one command for each key, in pipelines, and returns how many found no key.
func forEach(ctx context.Context, client redis.Cmdable, keys []string, command string, args ...any) (int, error) {
	missed := 0
	for batch := range slices.Chunk(keys, 1000) {
		pipe := client.Pipeline()
		for _, key := range batch {
			pipe.Do(ctx, append([]any{command, key}, args...)...)
		}
		replies, _ := pipe.Exec(ctx) // Its error is only the first, and that may be a miss.
		for _, reply := range replies {
			if errors.Is(reply.Err(), redis.Nil) {
				missed++
			} else if reply.Err() != nil {
				return 0, reply.Err()
			}
		}
	}
	return missed, nil
}

func fill(ctx context.Context, client redis.Cmdable, keys []string) error {
	_, err := forEach(ctx, client, keys, "set", "cached", "ex", int(time.Hour.Seconds()))
	return err
}
