package main

import (
	"context"
	"database/sql"
	"errors"
	"strings"

	_ "github.com/go-sql-driver/mysql"
	"github.com/redis/go-redis/v9"

	"github.com/cachecanal/cachecanal/strategies/lock"
	"github.com/cachecanal/cachecanal/strategies/lock/mysqllock"
	"github.com/cachecanal/cachecanal/strategies/lock/redislock"
	"github.com/cachecanal/cachecanal/strategies/lock/redlock"
	"github.com/cachecanal/cachecanal/strategies/lock/zklock"
)

// shop reads its stock and writes it back in two steps, which stand for any work that cannot be made atomic.
type shop struct {
	store  *redis.Client
	key    string
	locker lock.Locker // nil for none
}

// sell sells one item, if any is left.
func (s shop) sell(ctx context.Context) (sold bool, err error) {
	var lost <-chan struct{}
	if s.locker != nil {
		var held lock.Lock
		if held, err = s.locker.Lock(ctx, s.key); err != nil {
			return false, err
		}
		defer func() { err = errors.Join(err, held.Unlock(ctx)) }()
		lost = held.Lost()
	}
	left, err := s.store.Get(ctx, s.key).Int()
	if err != nil || left == 0 {
		return false, err
	}
	select {
	case <-lost:
		return false, lock.ErrLost
	default:
		return true, s.store.Set(ctx, s.key, left-1, redis.KeepTTL).Err()
	}
}

// newLocker is the only place that knows the backend. Its connections last as long as the process.
func newLocker(ctx context.Context, s settings, store *redis.Client) (lock.Locker, error) {
	switch s.Lock {
	case "redis":
		return redislock.New(store, redislock.Options{})
	case "redlock":
		var masters []*redis.Client
		for addr := range strings.SplitSeq(s.Redlock, ",") {
			masters = append(masters, redis.NewClient(&redis.Options{Addr: addr, ContextTimeoutEnabled: true}))
		}
		return redlock.New(masters, redlock.Options{})
	case "zookeeper":
		return zklock.Connect(ctx, strings.Split(s.ZooKeeper, ","), zklock.Options{})
	case "mysql":
		db, err := sql.Open("mysql", s.MySQL)
		if err != nil {
			return nil, err
		}
		return mysqllock.New(db, mysqllock.Options{})
	}
	return nil, nil
}
