package strategies_test

import (
	"context"
	"fmt"
	"math"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/strategies"
)

func TestBadOptionsNameTheFix(t *testing.T) {
	for want, options := range map[string]strategies.Options{
		"TTL is 60ns: give at least a millisecond": {TTL: 60},
		"MissTTL is -1s":                    {MissTTL: -time.Second},
		"LeaseTTL is -1ns":                  {LeaseTTL: strategies.Off},
		"Jitter is 10":                      {Jitter: 10},
		"Jitter is NaN":                     {Jitter: math.NaN()},
		"MaxFallbackLoads is -1":            {MaxFallbackLoads: -1},
		"less than the shortest TTL, 54m0s": {EarlyRefresh: 55 * time.Minute},
		"values never expire":               {EarlyRefresh: time.Minute, TTL: strategies.Off},
		`"mine" needs both Fill and Write`:  {Strategy: strategies.Strategy{Name: "mine"}},
	} {
		_, err := strategies.NewOnStore[int](newMemory(), options)
		assert.ErrorContains(t, err, want)
	}
	_, err := strategies.New[int](nil, strategies.Options{})
	assert.ErrorContains(t, err, "client is nil")
}

func TestKindOf(t *testing.T) {
	for stored, want := range map[string]strategies.Kind{
		"": strategies.KindValue, `{"id":1}`: strategies.KindValue, "\x00cachecanal": strategies.KindValue,
		foreignLease: strategies.KindLease, "\x00cachecanal:1:miss": strategies.KindMiss,
		"\x00cachecanal:1:missing": strategies.KindUnknown, "\x00cachecanal:2:lease:a": strategies.KindUnknown,
	} {
		assert.Equal(t, want, strategies.KindOf(stored), "%q", stored)
		assert.Equal(t, want, strategies.KindOf([]byte(stored)), "%q", stored)
	}
}

func TestCodec(t *testing.T) {
	for _, strategy := range strategies.All() {
		inBubble(t, strategy.Name+" replaces a value that does not decode", func(t *testing.T, store *memory) {
			store.put("k", "[1]", 0)
			cache := newCache(t, store, strategies.Options{Strategy: strategy, Codec: strategies.JSON{}})
			assert.Equal(t, "v", get(t, cache, "k", constant("v")))
			assert.Equal(t, `"v"`, store.holds("k"))
		})
	}
	inBubble(t, "a value that neither decodes nor goes away is passed by", func(t *testing.T, store *memory) {
		store.put("k", "not JSON", time.Hour)
		store.drop("swap", true)
		assert.Equal(t, "v", get(t, newCache(t, store, strategies.Options{Codec: strategies.JSON{}}), "k", constant("v")))
		assert.Zero(t, store.count("claim"))
	})
	inBubble(t, "an empty value is cached", func(t *testing.T, store *memory) {
		cache := newCache(t, store, strategies.Options{})
		get(t, cache, "k", constant(""))
		assert.Empty(t, get(t, cache, "k", failing(errBroken)))
	})
	inBubble(t, "a value that does not encode is returned", func(t *testing.T, store *memory) {
		var reported error
		cache, err := strategies.NewOnStore[int](store, strategies.Options{
			Codec: strategies.Raw{}, Hooks: strategies.Hooks{Error: func(_ string, err error) { reported = err }},
		})
		require.NoError(t, err)
		value, err := cache.Get(t.Context(), "k", func(context.Context) (int, error) { return 7, nil })
		require.NoError(t, err)
		assert.Equal(t, 7, value)
		assert.ErrorContains(t, reported, "not int")
		assert.Empty(t, store.holds("k"))
	})
}

func TestHooks(t *testing.T) {
	var events []string
	cache := newCache(t, newMemory(), strategies.Options{Hooks: strategies.Hooks{
		Read: func(key string, hit bool) { events = append(events, fmt.Sprint(key, " ", hit)) },
		Load: func(keys int, _ time.Duration, err error) { events = append(events, fmt.Sprint("load ", keys, err)) },
	}})
	get(t, cache, "a", constant("v"))
	get(t, cache, "a", constant("v"))
	_, err := cache.GetMany(t.Context(), []string{"a", "b", "absent"}, loadKeys)
	require.NoError(t, err)
	_, _ = cache.Get(t.Context(), "absent", noRow)
	assert.Equal(t, []string{
		"a false", "load 1 <nil>", "a true", "a true", "b false", "absent false", "load 2 <nil>", "absent true",
	}, events)
}

func TestAnImporterDoesNotCompileOtterAgain(t *testing.T) {
	path, err := exec.Command("go", "list", "-export", "-f", "{{.Export}}", "./simtest").Output()
	require.NoError(t, err)
	archive, err := os.Stat(strings.TrimSpace(string(path)))
	require.NoError(t, err)
	assert.Less(t, archive.Size(), int64(4<<20), "otter's generic code alone is over 6 MB")
}

func TestImportingPullsInNoOtherBackend(t *testing.T) {
	output, err := exec.Command("go", "list", "-deps", ".").CombinedOutput()
	require.NoError(t, err, "%s", output)
	require.Contains(t, string(output), "go-redis")
	for dependency := range strings.Lines(string(output)) {
		assert.NotRegexp(t, `zookeeper|kafka|franz|mysql|redsync|cachecanal/(internal/(sim|servers|config)|canal|retry|invalidator)`, dependency)
	}
}
