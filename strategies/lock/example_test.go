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

// Every Go block of the manual's page stands in this file, where testTheDocs runs it.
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

func shipOnce(ctx context.Context, client redis.UniversalClient, ship func(context.Context) error) error {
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

func onRedlock(a, b, c *redis.Client) (lock.Locker, error) {
	locker, err := redlock.New([]*redis.Client{a, b, c}, redlock.Options{})
	return locker, err
}

func onZooKeeper(ctx context.Context, addrs []string) (*zklock.Locker, error) {
	locker, err := zklock.Connect(ctx, addrs, zklock.Options{})
	return locker, err
}

func onMySQL(db *sql.DB) (lock.Locker, error) {
	locker, err := mysqllock.New(db, mysqllock.Options{})
	return locker, err
}

func shipFenced(ctx context.Context, held lock.Lock, db *sql.DB) (sql.Result, error) {
	token, ok := held.Token()
	if !ok {
		return nil, errors.New("this lock gives no fencing token")
	}
	return db.ExecContext(ctx, "UPDATE orders SET status = 'shipped', fence = ? WHERE id = 42 AND fence <= ?",
		token, token)
}

func reenter(ctx context.Context, locker lock.Locker) error {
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

func lockBoth(ctx context.Context, locker lock.Locker, transfer func() error) error {
	both, err := lock.All(ctx, locker, "account:7", "account:3")
	if err != nil {
		return err
	}
	err = transfer()
	return errors.Join(err, both.Unlock(ctx))
}

func testTheDocs(t *testing.T, backends map[string]backend) {
	ctx := patient(t)
	to := func(addr string) *redis.Client { return connect(t, redis.Options{Addr: addr}) }
	db, err := sql.Open("mysql", "root@tcp("+backends["mysql"].Addrs[0]+")/mysql?multiStatements=true")
	require.NoError(t, err)
	defer db.Close()
	db.SetMaxOpenConns(1)
	_, err = db.Exec("CREATE TEMPORARY TABLE orders (id INT, status TEXT, fence BIGINT); INSERT INTO orders VALUES (42, '', 0)")
	require.NoError(t, err)

	shipped := errors.New("shipped")
	require.ErrorIs(t, shipOnce(ctx, to(backends["redis"].Addrs[0]), func(context.Context) error { return shipped }), shipped)

	zookeeper, err := onZooKeeper(ctx, backends["zookeeper"].Addrs)
	require.NoError(t, err)
	defer zookeeper.Close()
	earlier := mustLock(t, zookeeper, t.Name())
	mustUnlock(t, earlier)
	for want, held := range []lock.Lock{mustLock(t, zookeeper, t.Name()), earlier} {
		result, err := shipFenced(ctx, held, db)
		require.NoError(t, err)
		rows, _ := result.RowsAffected()
		require.EqualValues(t, 1-want, rows, "only the later holder writes")
		_, err = db.Exec("UPDATE orders SET status = ''")
		require.NoError(t, err)
	}

	masters := backends["redlock"].Addrs
	majority, err := onRedlock(to(masters[0]), to(masters[1]), to(masters[2]))
	require.NoError(t, err)
	pinned, err := onMySQL(backends["mysql"].client(t, long).db)
	require.NoError(t, err)
	for _, locker := range []lock.Locker{majority, zookeeper, pinned} {
		require.NoError(t, reenter(ctx, locker))
		require.NoError(t, lockBoth(ctx, locker, func() error { requireHeld(t, locker, "account:3"); return nil }))
	}
}
