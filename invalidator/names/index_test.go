package names_test

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/internal/servers"
	"github.com/cachecanal/cachecanal/internal/servertest"
	"github.com/cachecanal/cachecanal/invalidator/names"
	"github.com/cachecanal/cachecanal/invalidator/redisstore"
	"github.com/cachecanal/cachecanal/invalidator/target"
)

func TestKeysAreFoundWithOneScanInAll(t *testing.T) {
	r, server := standalone(t, names.Config{})
	r.put("feed:1:old", "feed:2:old", "feed:x:1")
	r.use("feed:{id}:{*}", "feed:x:{*}") // Redis refuses two prefixes that overlap.
	r.awaitNames(3)
	scans := calls(t, server, "scan")
	r.use("feed:{id}:{*}", "feed:x:{*}", "user:{id}") // As a reload does.
	for _, key := range numbered("feed:1:%d", 300) {
		r.put(key)
		require.Contains(t, r.delete("1").Found, target.Key(key))
		require.Empty(t, r.cached(key))
	}
	assert.Equal(t, "feed:2:old", r.cached("feed:1:old", "feed:2:old", "feed:x:1"))
	assert.Equal(t, scans, calls(t, server, "scan"))
}

func TestRulesThatNeedNoNamesCostRedisNothing(t *testing.T) {
	r, server := standalone(t, names.Config{})
	r.use("user:{id}", "code:{code}")
	r.delete("1", "A")
	assert.Equal(t, names.Status{HasSpellings: true}, r.Status())
	assert.Empty(t, calls(t, server, "scan")+calls(t, server, "client|tracking"))
}

func TestARefillDuringADeleteKeepsItsName(t *testing.T) {
	r, _ := standalone(t, names.Config{})
	r.use("feed:{id}:{*}")
	keys := numbered("feed:1:%d", 3)
	for range 200 {
		r.put(keys...)
		var group sync.WaitGroup
		group.Go(func() { r.put(keys...) })
		group.Go(func() { r.delete("1") })
		r.delete("1")
		group.Wait()
		r.delete("1")
		require.Empty(t, r.cached(keys...))
	}
}

func TestAKeyThatWasNotDeletedKeepsItsName(t *testing.T) {
	t.Parallel()
	server := servertest.Redis(t)
	allow := func(rules ...string) {
		require.NoError(t, server.Client.ACLSetUser(t.Context(), "daemon", rules...).Err())
	}
	allow("on", ">"+servers.Password, "+@all", "allchannels", "%R~*", "~feed:1:a")
	r := newRig(t, server.Client, redisstore.Config{Addrs: []string{server.Addr}, Username: "daemon", Password: servers.Password}, names.Config{})
	r.use("feed:{id}:{*}")
	r.put("feed:1:a", "feed:1:b")
	r.awaitNames(2)
	result := r.DeleteWith(t.Context(), r.change("1"), quick)
	for len(result.Unfinished) > 0 {
		result = r.DeleteWith(t.Context(), result.Unfinished, quick)
	}
	assert.Equal(t, r.change("1"), result.Failures.Targets())
	assert.NotContains(t, result.Found, target.Key("feed:1:b"))
	allow("allkeys")
	r.delete("1")
	assert.Empty(t, r.cached("feed:1:a", "feed:1:b"))
}

func TestAQuickDeleteWaitsForNoScanAndNoLargePattern(t *testing.T) {
	r, _ := standalone(t, names.Config{ScanRate: 1})
	keys := numbered("feed:1:%d", 3000)
	r.put(append(keys, "user:1")...)
	r.use("user:{id}", "feed:{id}:{*}")
	r.awaitState(names.Scanning)
	assert.True(t, r.Status().Waiting)
	pattern := r.change("1")[1:]
	assert.Equal(t, pattern, r.DeleteWith(t.Context(), r.change("1"), quick).Unfinished)
	assert.Empty(t, r.cached("user:1"))

	fast := newRig(t, r.app, redisstore.Config{Addrs: []string{r.Status().Masters[0].Addr}}, names.Config{})
	fast.use("user:{id}", "feed:{id}:{*}")
	fast.awaitNames(len(keys))
	assert.Equal(t, pattern, fast.DeleteWith(t.Context(), pattern, quick).Unfinished)
	assert.NotEmpty(t, r.cached(keys...))
	fast.delete("1")
	assert.Empty(t, r.cached(keys...))
}

func TestSpellingsThatMustWaitAreOneTarget(t *testing.T) {
	t.Parallel()
	server := servertest.Redis(t)
	link := servertest.Link(t, server.Addr)
	r := newRig(t, server.Client, redisstore.Config{Addrs: []string{link.Addr}}, names.Config{})
	r.use("login:{name}")
	r.awaitState(names.Complete)
	link.Cut()
	r.awaitState(names.Connecting)
	keys := append(numbered("login:ANN%d", 51), "login:ANN0:session")
	r.put(keys...)
	var waiting []target.Target
	for _, name := range numbered("Ann%d", 50) {
		result := r.DeleteWith(t.Context(), r.change(name), quick)
		failed := result.Failures.Targets()
		require.Subset(t, failed, target.Keys("login:"+name, "login:"+strings.ToLower(name)))
		waiting = slices.Concat(waiting, result.Unfinished, slices.DeleteFunc(failed, func(t target.Target) bool { return t.Kind == target.WholeKey }))
	}
	waiting = slices.Compact(waiting)
	require.Equal(t, []target.Target{r.rules.Set.Templates[0].LateSpellings()}, waiting)

	link.Mend()
	servertest.Eventually(t, func() error { return r.Delete(t.Context(), waiting).Err() })
	assert.Equal(t, "login:ANN50 login:ANN0:session", r.cached(keys...))
	r.put(keys[0])
	require.Empty(t, r.Delete(t.Context(), waiting))
	assert.NotEmpty(t, r.cached(keys[0]), "what is done is not owed again")
}

func TestNamesOfKeysThatAreGoneDoNotPileUp(t *testing.T) {
	r, server := standalone(t, names.Config{})
	r.use("feed:{id}:{*}")
	r.put("feed:1:live")
	r.awaitNames(1)
	other := redis.NewClient(&redis.Options{Addr: server.Options().Addr, DB: 1})
	defer other.Close()
	for _, key := range numbered("feed:%d:a", 200) {
		require.NoError(t, server.Set(t.Context(), key, "", time.Millisecond).Err())
		require.NoError(t, other.Set(t.Context(), key+"b", "", 0).Err())
	}
	require.NoError(t, other.FlushDB(t.Context()).Err())
	r.delete("999") // That waits for the notices.
	r.awaitNames(1)

	r.put(numbered("feed:%d:c", 200)...)
	r.awaitNames(201)
	scans := calls(t, server, "scan")
	require.NoError(t, server.FlushDB(t.Context()).Err())
	r.awaitNames(0)
	assert.Equal(t, scans, calls(t, server, "scan"), "a flush does not end the connection")
}

func TestKeysThatSwapDBBringsAreFound(t *testing.T) {
	r, server := standalone(t, names.Config{})
	r.put("feed:1:a")
	require.NoError(t, server.Move(t.Context(), "feed:1:a", 1).Err())
	r.use("feed:{id}:{*}")
	r.awaitNames(0)
	r.ForgetIfSwapped(t.Context(), server.Options().Addr)
	require.Equal(t, names.Complete, r.Status().Masters[0].State)
	require.NoError(t, server.Do(t.Context(), "swapdb", 0, 1).Err())
	r.ForgetIfSwapped(t.Context(), server.Options().Addr)
	r.delete("1")
	assert.Empty(t, r.cached("feed:1:a"))
}

func TestKeysWrittenWhileTheConnectionWasLostAreFound(t *testing.T) {
	t.Parallel()
	server := servertest.Redis(t)
	link := servertest.Link(t, server.Addr)
	r := newRig(t, server.Client, redisstore.Config{Addrs: []string{link.Addr}}, names.Config{})
	r.use("feed:{id}:{*}")
	r.awaitState(names.Complete)
	link.Freeze()
	r.put("feed:1:a")
	assert.Equal(t, r.change("1"), r.DeleteWith(t.Context(), r.change("1"), quick).Unfinished)
	link.Cut()
	link.Mend()
	r.delete("1")
	assert.Empty(t, r.cached("feed:1:a"))
}

func TestOpenPlaceholdersAreGroupedOnFirstUse(t *testing.T) {
	r, _ := standalone(t, names.Config{})
	many := numbered("k:x:%d", 1200)
	keys := []string{"k:y:1", "k:y:2", "k:a:b:1", "k:session:abc:1", "k:y:next"}
	r.put(append(many, keys...)...)
	r.use("k:{code}:{id}")
	r.delete("?", "1")
	assert.Equal(t, "k:y:2 k:session:abc:1 k:y:next", r.cached(append(keys, "k:x:1")...))
	r.delete("x", "?")
	assert.Equal(t, "k:y:2", r.cached(append(many, "k:y:2")...))

	r.delete("?", "1") // The deletes' own notices have brought names back.
	asked := r.asked.Load()
	r.delete("?", "1")
	assert.Equal(t, asked, r.asked.Load(), "a key with no row is asked about once")
	r.delete("session:abc", "?")
	assert.Empty(t, r.cached("k:session:abc:1"))
}

func TestPastTheMemoryBoundChangesShareScans(t *testing.T) {
	r, _ := standalone(t, names.Config{MaxBytes: 10_000, ScanRate: 10_000})
	r.use("feed:{id}:{*}", "small:{id}:{*}")
	r.awaitState(names.Complete)
	keys := numbered("feed:%d:page", 2000)
	r.put(append(keys, "small:1:a")...)
	r.await(func(m names.MasterStatus) bool { return m.State == names.Overflowed && m.Names == 1 })
	assert.ErrorContains(t, r.Status().Err, "fix: raise wildcards.memory_mb")
	var group sync.WaitGroup
	for id := range 20 {
		group.Go(func() { r.delete(fmt.Sprint(id)) })
	}
	group.Wait()
	assert.Equal(t, "feed:20:page", r.cached(append(keys[:21], "small:1:a")...))
	assert.Less(t, r.Status().Scans, int64(10))
}

func TestWhereTrackingIsRefusedOnlyWildcardsScan(t *testing.T) {
	t.Parallel()
	for fix, options := range map[string][]string{
		"ACL SETUSER default": {"--user", "default", "on", "nopass", "allkeys", "+@all", "-client|tracking"},
		"not a proxy":         {"--rename-command", "CLIENT", `""`},
	} {
		server := servertest.Redis(t, options...)
		r := newRig(t, server.Client, redisstore.Config{Addrs: []string{server.Addr}}, names.Config{})
		r.use("login:{name}")
		r.awaitState(names.Refused)
		assert.ErrorContains(t, r.Cache.CheckTracking(t.Context()), fix)
		assert.False(t, r.Status().Waiting || r.Status().HasSpellings)
		r.put("login:Ann", "login:ann", "login:ANN", "feed:1:a")
		assert.True(t, r.delete("Ann").SkippedSpellings)
		assert.Equal(t, "login:ANN", r.cached("login:Ann", "login:ann", "login:ANN"))
		assert.Empty(t, calls(t, server.Client, "scan"))

		r.use("feed:{id}:{*}")
		r.delete("1")
		assert.Empty(t, r.cached("feed:1:a"))
	}
}

func TestAConsumerWithNoRulesScansForADescribedPattern(t *testing.T) {
	r, server := standalone(t, names.Config{})
	r.use("feed:{id}:{*}", "login:{name}:{*}")
	r.awaitState(names.Complete)
	described, err := r.Describe(r.change("1", "Ann"))
	require.NoError(t, err)
	consumer := newRig(t, server, redisstore.Config{Addrs: []string{server.Options().Addr}}, names.Config{})
	keys := []string{"feed:1:a", "feed:2:a", "login:ann:1", "login:ANN :1", "login:ANNA:1"}
	for scans, index := range []*rig{r, consumer} {
		r.put(keys...)
		require.Empty(t, index.Delete(t.Context(), described))
		assert.Equal(t, "feed:2:a login:ANNA:1", r.cached(keys...))
		assert.EqualValues(t, scans, index.Status().Scans)
	}
	assert.ErrorContains(t, consumer.Delete(t.Context(), []target.Target{target.Like("feed:", "cut short")}).Err(), "damaged")
}

func TestAConsumerDoesNotScanWhileAMasterIsDown(t *testing.T) {
	r, server := standalone(t, names.Config{})
	r.use("feed:{id}:{*}", "login:{name}:{*}")
	r.awaitState(names.Complete)
	described, err := r.Describe(r.change("1", "Ann"))
	require.NoError(t, err)
	down := servertest.Link(t, server.Options().Addr)
	down.Cut()
	consumer := newRig(t, server, redisstore.Config{Addrs: []string{server.Options().Addr, down.Addr}, Mode: redisstore.Ring}, names.Config{})
	assert.Equal(t, described, consumer.Delete(t.Context(), described).Targets())
	assert.Zero(t, consumer.Status().Scans)
}

func TestEveryShardOfARingIsFollowed(t *testing.T) {
	t.Parallel()
	shards := []*servers.Redis{servertest.Redis(t), servertest.Redis(t)}
	r := newRig(t, nil, redisstore.Config{Addrs: []string{shards[0].Addr, shards[1].Addr}, Mode: redisstore.Ring}, names.Config{})
	r.use("feed:{id}:{*}")
	r.awaitState(names.Complete)
	for i, shard := range shards {
		r.app = shard.Client
		r.put("feed:1:both", fmt.Sprint("feed:1:", i))
	}
	r.delete("1")
	for _, shard := range shards {
		assert.Empty(t, shard.Client.Keys(t.Context(), "feed:*").Val())
	}
}

func TestTheMasterBehindSentinelsIsFollowed(t *testing.T) {
	t.Parallel()
	master := servertest.Redis(t)
	cache := redisstore.Config{Addrs: []string{servertest.Sentinel(t, master).Addr}, Mode: redisstore.Sentinel, MasterName: servers.SentinelMaster}
	r := newRig(t, master.Client, cache, names.Config{})
	r.use("feed:{id}:{*}")
	r.awaitState(names.Complete)
	r.put("feed:1:a")
	r.delete("1")
	assert.Empty(t, r.cached("feed:1:a"))
}

func TestAKeyOnAMasterThatIsJoiningAClusterIsNotMissed(t *testing.T) {
	t.Parallel()
	ctx, group := t.Context(), servertest.RedisCluster(t)
	app := redis.NewClusterClient(&redis.ClusterOptions{Addrs: group.Addrs()})
	defer app.Close()
	r := newRig(t, app, redisstore.Config{Addrs: group.Addrs()}, names.Config{})
	r.use("feed:{id}:{*}")
	r.awaitState(names.Complete)
	keys := numbered("feed:1:%d", 30)
	r.put(keys...)
	r.delete("1")
	require.Empty(t, r.cached(keys...))

	added, err := group.Join(t.TempDir())
	require.NoError(t, err)
	defer added.Close()
	owner, err := app.MasterForKey(ctx, keys[0])
	require.NoError(t, err)
	slot, addedID := owner.ClusterKeySlot(ctx, keys[0]).Val(), added.Client.ClusterMyID(ctx).Val()
	require.NoError(t, added.Client.Do(ctx, "cluster", "setslot", slot, "importing", owner.ClusterMyID(ctx).Val()).Err())
	require.NoError(t, owner.Do(ctx, "cluster", "setslot", slot, "migrating", addedID).Err())
	r.put(keys[0])
	require.EqualValues(t, 1, added.Client.ClusterCountKeysInSlot(ctx, int(slot)).Val())
	require.Equal(t, r.change("1"), r.DeleteWith(ctx, r.change("1"), quick).Unfinished)

	for _, node := range slices.Concat([]*servers.Redis{added}, group) {
		require.NoError(t, node.Client.Do(ctx, "cluster", "setslot", slot, "node", addedID).Err())
	}
	r.delete("1")
	assert.Empty(t, r.cached(keys[0]))
}
