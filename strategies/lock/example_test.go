package lock_test

import (
	"context"
	"database/sql"
	"errors"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/strategies/lock"
	"github.com/cachecanal/cachecanal/strategies/lock/mysqllock"
	"github.com/cachecanal/cachecanal/strategies/lock/redislock"
	"github.com/cachecanal/cachecanal/strategies/lock/redlock"
	"github.com/cachecanal/cachecanal/strategies/lock/zklock"
)

// Every Go block of the manual's page stands in this file, where it is compiled.
func TestDocsQuoteThisFile(t *testing.T) {
	page, err := os.ReadFile("../../docs/locks.md")
	require.NoError(t, err)
	source, err := os.ReadFile("example_test.go")
	require.NoError(t, err)
	squeeze := func(text []byte) string { return strings.Join(strings.Fields(string(text)), " ") }
	blocks := regexp.MustCompile("(?s)```go\n(.*?)```").FindAllSubmatch(page, -1)
	require.NotEmpty(t, blocks)
	for _, block := range blocks {
		require.Contains(t, squeeze(source), squeeze(block[1]))
	}
}

func _(ctx context.Context, client redis.UniversalClient, ship func(context.Context) error) error {
	locker, err := redislock.New(client, redislock.Options{})
	if err != nil {
		return err
	}
	held, err := locker.Lock(ctx, "order:42")
	if err != nil {
		return err
	}
	work, stop := context.WithCancel(ctx)
	go func() { <-held.Lost(); stop() }()
	err = ship(work)
	return errors.Join(err, held.Unlock(ctx))
}

func _(ctx context.Context, a, b, c *redis.Client, db *sql.DB, use func(lock.Locker, error)) {
	{
		locker, err := redlock.New([]*redis.Client{a, b, c}, redlock.Options{})
		use(locker, err)
	}
	{
		locker, err := zklock.Connect(ctx, []string{"zk1:2181", "zk2:2181", "zk3:2181"}, zklock.Options{})
		use(locker, err)
	}
	{
		locker, err := mysqllock.New(db, mysqllock.Options{})
		use(locker, err)
	}
}

func _(ctx context.Context, held lock.Lock, db *sql.DB) (sql.Result, error) {
	token, ok := held.Token()
	if !ok {
		return nil, errors.New("this lock gives no fencing token")
	}
	return db.ExecContext(ctx, "UPDATE orders SET status = 'shipped', fence = ? WHERE id = 42 AND fence <= ?",
		token, token)
}

func _(ctx context.Context, locker lock.Locker) error {
	owner := lock.NewOwner(locker)
	outer, err := owner.Lock(ctx, "order:42")
	if err != nil {
		return err
	}
	inner, err := owner.Lock(ctx, "order:42") // returns at once
	if err == nil {
		err = inner.Unlock(ctx) // the lock is still held
	}
	return errors.Join(err, outer.Unlock(ctx))
}

func _(ctx context.Context, locker lock.Locker, transfer func() error) error {
	both, err := lock.All(ctx, locker, "account:7", "account:3")
	if err != nil {
		return err
	}
	err = transfer()
	return errors.Join(err, both.Unlock(ctx))
}
