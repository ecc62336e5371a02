package lock_test

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/internal/servertest"
	"github.com/cachecanal/cachecanal/strategies"
	"github.com/cachecanal/cachecanal/strategies/lock"
	"github.com/cachecanal/cachecanal/strategies/lock/redislock"
	"github.com/cachecanal/cachecanal/strategies/lock/redlock"
)

const evict = "CONFIG SET maxmemory 1gb maxmemory-policy allkeys-lru"

func connect(t *testing.T, options redis.Options) *redis.Client {
	client := redis.NewClient(&options)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// administer runs a command on each server.
func administer(t *testing.T, command string, addrs ...string) {
	t.Helper()
	var words []any
	for word := range strings.FieldsSeq(command) {
		words = append(words, word)
	}
	for _, addr := range addrs {
		require.NoError(t, connect(t, redis.Options{Addr: addr}).Do(patient(t), words...).Err())
	}
}

// fixOf returns the command that ends a refusal.
func fixOf(t *testing.T, err error) string {
	t.Helper()
	require.ErrorIs(t, err, lock.ErrEviction)
	_, command, found := strings.Cut(err.Error(), " run ")
	require.True(t, found, err)
	return command
}

func TestAServerThatEvictsIsRefused(t *testing.T) {
	t.Parallel()
	tests := map[string]func(*testing.T){}
	for _, kind := range []string{"redis", "sentinel", "cluster", "ring", "redlock"} {
		tests[kind] = func(t *testing.T) {
			b := startBackend(t, kind)
			masters := b.Addrs
			if kind == "sentinel" {
				masters = masters[1:]
			}
			testPolicies(t, b, masters)
			testOneMasterEvicts(t, b, masters[len(masters)-1])
			testPolicyChangesUnderAHolder(t, b, masters)
			testFillLock(t, b)
		}
	}
	together(t, tests)
}

func testPolicies(t *testing.T, b backend, masters []string) {
	c := b.client(t, long)
	administer(t, "CONFIG SET maxmemory-policy allkeys-lru", masters...) // With no limit, nothing is evicted.
	mustUnlock(t, mustLock(t, c, "name"))
	for _, policy := range []string{"allkeys-lfu", "allkeys-random", "volatile-lru", "volatile-ttl"} {
		administer(t, "CONFIG SET maxmemory 1gb maxmemory-policy "+policy, masters...)
		_, err := c.TryLock(patient(t), "name")
		require.ErrorContains(t, err, "maxmemory-policy "+policy)
		_, err = lock.All(patient(t), lock.NewOwner(c), "name", "other")
		administer(t, fixOf(t, err), masters...)
		mustUnlock(t, mustLock(t, c, "name"))
	}
}

func testOneMasterEvicts(t *testing.T, b backend, master string) {
	administer(t, evict, master)
	c, refusals := b.client(t, long), 0
	var fix string
	for i := range 30 {
		held, err := c.TryLock(patient(t), strconv.Itoa(i))
		if err == nil {
			require.Zero(t, connect(t, redis.Options{Addr: master}).Exists(patient(t), redislock.Key(strconv.Itoa(i))).Val())
			mustUnlock(t, held)
			continue
		}
		if fix, refusals = fixOf(t, err), refusals+1; b.Kind != "sentinel" {
			require.ErrorContains(t, err, master)
		}
	}
	require.Positive(t, refusals)
	require.Equal(t, slices.Contains([]string{"cluster", "ring"}, b.Kind), refusals < 30, "other shards go on")
	administer(t, fix, master)
	mustUnlock(t, mustLock(t, c, "0"))
}

func testPolicyChangesUnderAHolder(t *testing.T, b backend, masters []string) {
	held, finishing := mustLock(t, b.client(t, short), "held"), mustLock(t, b.client(t, long), "finishing")
	administer(t, evict, masters...)
	mustUnlock(t, finishing)
	await(t, held.Lost())
	err := held.Unlock(patient(t))
	require.ErrorIs(t, err, lock.ErrLost)
	require.ErrorIs(t, err, lock.ErrEviction)
}

// testFillLock expects every master to evict.
func testFillLock(t *testing.T, b backend) {
	store := connect(t, redis.Options{Addr: servertest.Redis(t).Addr})
	cache, err := strategies.New[string](store, strategies.Options{
		Strategy: strategies.DoubleCheckedLock(b.client(t, long)), MaxWait: servertest.Patience,
		Hooks: strategies.Hooks{Error: func(operation string, err error) { t.Errorf("%s: %v", operation, err) }},
	})
	require.NoError(t, err)
	_, err = cache.Get(patient(t), "k", func(ctx context.Context) (string, error) {
		_, err := b.client(t, long).TryLock(ctx, "the loader's own")
		assert.ErrorIs(t, err, lock.ErrEviction)
		return "v", nil
	})
	require.NoError(t, err)
	require.EqualValues(t, 1, store.Exists(patient(t), "k").Val())
}

func TestAFailoverToAServerThatEvicts(t *testing.T) {
	t.Parallel()
	master, next := servertest.Redis(t), servertest.Redis(t, "--maxmemory", "1gb", "--maxmemory-policy", "volatile-lfu")
	link := servertest.Link(t, master.Addr)
	c := backend{Kind: "redis", Addrs: []string{link.Addr}}.client(t, long)
	mustUnlock(t, mustLock(t, c, "name"))
	link.Redirect(next.Addr)
	master.Kill()
	_, err := c.Lock(patient(t), "name")
	require.ErrorIs(t, err, lock.ErrEviction)
}

// infoOutsideScripts makes a server look like one that runs INFO, but not from a script.
type infoOutsideScripts struct{}

func (infoOutsideScripts) DialHook(next redis.DialHook) redis.DialHook { return next }

func (infoOutsideScripts) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (infoOutsideScripts) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, command redis.Cmder) error {
		if args := command.Args(); command.Name() == "eval" {
			args[1] = strings.Replace(args[1].(string), "'INFO'", "'SUBSCRIBE'", 1)
		}
		return next(ctx, command)
	}
}

func TestAServerThatDoesNotSayWhetherItEvicts(t *testing.T) {
	t.Parallel()
	try := func(client *redis.Client, options redislock.Options) error {
		locker, err := redislock.New(client, options)
		require.NoError(t, err)
		held, err := locker.TryLock(patient(t), "name")
		if err == nil {
			mustUnlock(t, held)
		}
		return err
	}
	managed := servertest.Redis(t, "--rename-command", "CONFIG", "", "--user", "shop", "on", ">secret", "~cachecanal:*", "+@all", "-@dangerous")
	user := connect(t, redis.Options{Addr: managed.Addr, CredentialsProvider: func() (string, string) { return "shop", "secret" }})
	administer(t, fixOf(t, try(user, redislock.Options{})), managed.Addr)
	require.NoError(t, try(user, redislock.Options{}))

	silent := servertest.Redis(t, "--rename-command", "INFO", "")
	require.ErrorContains(t, try(silent.Client, redislock.Options{}), "set AllowEviction")
	require.NoError(t, try(silent.Client, redislock.Options{AllowEviction: true}))

	strict := servertest.Redis(t)
	client := connect(t, redis.Options{Addr: strict.Addr})
	client.AddHook(infoOutsideScripts{})
	require.NoError(t, try(client, redislock.Options{}))
	administer(t, evict, strict.Addr)
	require.ErrorContains(t, try(client, redislock.Options{}), "allkeys-lru")

	majority, err := redlock.New([]*redis.Client{user, silent.Client, client}, redlock.Options{TTL: time.Minute, AllowEviction: true})
	require.NoError(t, err)
	mustUnlock(t, mustLock(t, majority, "name"))
}
