package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"
)

// sellerVariable marks a process as a seller and holds its settings, which keeps a password off its command line.
const sellerVariable = "CACHECANAL_STOCK_SELLER"

// holdSale stocks the shop, runs the sellers until it is empty, and returns how many items each one sold.
func holdSale(ctx context.Context, s settings) ([]int, error) {
	store := redis.NewClient(&redis.Options{Addr: s.Redis})
	defer store.Close()
	s.Key = "cachecanal:example:stock:" + rand.Text()
	if err := store.Set(ctx, s.Key, s.Stock, 24*time.Hour).Err(); err != nil {
		return nil, fmt.Errorf("stock the shop in Redis at %s: %w", s.Redis, err)
	}
	defer store.Del(context.WithoutCancel(ctx), s.Key, s.Key+":ready")
	program, err := os.Executable()
	if err != nil {
		return nil, err
	}
	encoded, err := json.Marshal(s)
	if err != nil {
		return nil, err
	}
	sales := make([]int, s.Processes)
	sellers, ctx := errgroup.WithContext(ctx)
	for i := range sales {
		sellers.Go(func() error {
			var complaint bytes.Buffer
			command := exec.CommandContext(ctx, program)
			command.Env, command.Stderr = append(os.Environ(), sellerVariable+"="+string(encoded)), &complaint
			output, err := command.Output()
			if err != nil {
				return fmt.Errorf("a seller failed: %w\n%s", err, bytes.TrimSpace(complaint.Bytes()))
			}
			return json.Unmarshal(output, &sales[i])
		})
	}
	return sales, sellers.Wait()
}

// seller is a child process. It sells until the stock is gone, and prints how many it sold.
func seller(ctx context.Context) error {
	var s settings
	if err := json.Unmarshal([]byte(os.Getenv(sellerVariable)), &s); err != nil {
		return err
	}
	store := redis.NewClient(&redis.Options{Addr: s.Redis, ContextTimeoutEnabled: true})
	defer store.Close()
	locker, err := newLocker(ctx, s, store)
	if err != nil {
		return err
	}
	if err := awaitOthers(ctx, store, s); err != nil {
		return err
	}
	shop := shop{store: store, key: s.Key, locker: locker}
	for count := 0; ; count++ {
		sold, err := shop.sell(ctx)
		if err != nil {
			return err
		}
		if !sold {
			fmt.Println(count)
			return nil
		}
	}
}

// awaitOthers keeps the first process from selling everything before the last has started.
func awaitOthers(ctx context.Context, store *redis.Client, s settings) error {
	for {
		if err := store.SAdd(ctx, s.Key+":ready", os.Getpid()).Err(); err != nil {
			return err
		}
		if ready, err := store.SCard(ctx, s.Key+":ready").Result(); err != nil || int(ready) == s.Processes {
			return err
		}
		time.Sleep(time.Millisecond)
	}
}
