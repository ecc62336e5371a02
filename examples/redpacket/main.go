// Redpacket splits a sum into random shares, and lets a crowd grab them at once. One script is atomic, so it needs
// no lock.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/signal"
	"syscall"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/cachecanal/cachecanal/internal/servers"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:], os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "redpacket:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, out io.Writer) error {
	flags := flag.NewFlagSet("redpacket", flag.ExitOnError)
	cents := flags.Int64("cents", 10000, "the sum in the packet")
	count := flags.Int("shares", 10, "how many shares it is split into")
	users := flags.Int("users", 50, "how many users grab, each of them twice")
	addr := flags.String("redis", "", "your Redis, as host:port (default: start one)")
	_ = flags.Parse(args) // It exits on an error.
	if *users < 1 || *users > 1_000_000 {
		return errors.New("-users must be from 1 to 1000000")
	}
	shares, err := split(rand.New(rand.NewPCG(rand.Uint64(), rand.Uint64())), *cents, *count)
	if err != nil {
		return err
	}
	if *addr == "" {
		dir, err := os.MkdirTemp("", "redpacket")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		server, err := servers.StartRedis(dir)
		if err != nil {
			return err
		}
		defer server.Close()
		*addr = server.Addr
	}
	client := redis.NewClient(&redis.Options{Addr: *addr, ContextTimeoutEnabled: true})
	defer client.Close()

	p, err := send(ctx, client, shares)
	if err != nil {
		return fmt.Errorf("send the packet to Redis at %s: %w", *addr, err)
	}
	defer client.Del(context.WithoutCancel(ctx), p.key)
	expiry, err := client.TTL(ctx, p.key).Result()
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "%s in %d shares, expiring in %s. %d users grab twice each.\n\n",
		money(*cents), *count, expiry, *users)
	won, err := rush(ctx, p, *users)
	if err != nil {
		return err
	}
	var total, winners int64
	for user, share := range won {
		if share > 0 {
			fmt.Fprintf(out, "user %-7d %10s\n", user, money(share))
			total, winners = total+share, winners+1
		}
	}
	fmt.Fprintf(out, "\n%d users got %s in all.\n", winners, money(total))
	return nil
}

// rush has every user grab twice at the same time, and returns what each one won.
func rush(ctx context.Context, p packet, users int) ([]int64, error) {
	first, second := make([]int64, users), make([]int64, users)
	crowd, ctx := errgroup.WithContext(ctx)
	crowd.SetLimit(100)
	for user := range users {
		for _, won := range [][]int64{first, second} {
			crowd.Go(func() (err error) {
				if won[user], err = p.grab(ctx, fmt.Sprint(user)); errors.Is(err, errEmpty) {
					return nil
				}
				return err
			})
		}
	}
	if err := crowd.Wait(); err != nil {
		return nil, err
	}
	for user := range users {
		if first[user] != second[user] {
			return nil, fmt.Errorf("user %d got both %d and %d cents", user, first[user], second[user])
		}
	}
	return first, nil
}

func money(cents int64) string { return fmt.Sprintf("%d.%02d", cents/100, cents%100) }
