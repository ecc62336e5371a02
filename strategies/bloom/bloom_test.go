package bloom_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/internal/servertest"
	"github.com/cachecanal/cachecanal/strategies"
	"github.com/cachecanal/cachecanal/strategies/bloom"
)

var _ strategies.Filter = (*bloom.Filter)(nil)

func items(prefix string, count int) []string {
	list := make([]string, count)
	for i := range list {
		list[i] = fmt.Sprint(prefix, i)
	}
	return list
}

func open(t *testing.T, client redis.Cmdable) *bloom.Filter {
	filter, err := bloom.Open(client, "users")
	require.NoError(t, err)
	return filter
}

func build(t *testing.T, filter *bloom.Filter, options bloom.Options, list []string) *bloom.Generation {
	generation, err := filter.Build(t.Context(), options, func(add func([]string) error) error { return add(list) })
	require.NoError(t, err)
	return generation
}

// maybes counts the items that the filter does not deny.
func maybes(t *testing.T, filter *bloom.Filter, list []string) (count int) {
	for chunk := range slices.Chunk(list, 10_000) {
		answers, err := filter.MayContain(t.Context(), chunk)
		require.NoError(t, err)
		count += len(slices.DeleteFunc(answers, func(maybe bool) bool { return !maybe }))
	}
	return count
}

func problem(t *testing.T, filter *bloom.Filter) bloom.Problem {
	status, err := filter.Status(t.Context())
	require.NoError(t, err)
	return status.Problem
}

// spy counts round trips, and can send each one twice, as a client does when a reply is lost.
type spy struct {
	trips  atomic.Int64
	repeat bool
}

func (*spy) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (*spy) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }
func (s *spy) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, commands []redis.Cmder) error {
		if s.trips.Add(1); s.repeat {
			_ = next(ctx, commands)
		}
		return next(ctx, commands)
	}
}

func TestAMillionItemsMeetTheErrorRate(t *testing.T) {
	t.Parallel()
	client := servertest.Redis(t).Client
	filter, present := open(t, client), items("user:", 1_000_000)
	build(t, filter, bloom.Options{Capacity: len(present), ErrorRate: 0.03}, present)

	rate := float64(maybes(t, filter, items("absent:", 100_000))) / 100_000
	t.Logf("the error rate is %.4f", rate)
	require.InDelta(t, 0.03, rate, 0.003)
	require.Equal(t, len(present), maybes(t, filter, present))

	for _, key := range client.Keys(t.Context(), "*").Val() {
		require.Less(t, client.StrLen(t.Context(), key).Val(), int64(10_000), key)
	}
}

func TestEveryTopology(t *testing.T) {
	t.Parallel()
	for name, connect := range map[string]func(*testing.T) redis.UniversalClient{
		"one server": func(t *testing.T) redis.UniversalClient { return servertest.Redis(t).Client },
		"cluster": func(t *testing.T) redis.UniversalClient {
			return redis.NewClusterClient(&redis.ClusterOptions{Addrs: servertest.RedisCluster(t).Addrs()})
		},
		"ring": func(t *testing.T) redis.UniversalClient {
			return redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"a": servertest.Redis(t).Addr, "b": servertest.Redis(t).Addr}})
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			client, trips := connect(t), &spy{}
			defer client.Close()
			client.AddHook(trips)
			filter, present, absent := open(t, client), items("\x00\xff{a}", 1000), items("absent", 1000)
			require.NoError(t, filter.Add(t.Context(), present))
			require.Equal(t, len(absent), maybes(t, filter, absent), "there is no filter yet")
			require.Equal(t, bloom.Missing, problem(t, filter))

			build(t, open(t, client), bloom.Options{Capacity: 2000, Counting: true}, nil)
			require.NoError(t, filter.Add(t.Context(), present))
			before := trips.trips.Load()
			require.NoError(t, filter.Add(t.Context(), present))
			require.Equal(t, len(present), maybes(t, filter, present))
			require.Less(t, maybes(t, filter, absent), 10)
			require.EqualValues(t, 3, trips.trips.Load()-before)

			require.NoError(t, filter.Remove(t.Context(), present))
			require.Equal(t, len(present), maybes(t, filter, present), "each was added twice")
			require.NoError(t, filter.Remove(t.Context(), present))
			require.Zero(t, maybes(t, filter, present))
		})
	}
}

func TestCountersSaturate(t *testing.T) {
	t.Parallel()
	filter, item := open(t, servertest.Redis(t).Client), []string{"hot"}
	build(t, filter, bloom.Options{Capacity: 100, Counting: true}, slices.Repeat(item, 16))
	require.Equal(t, 1, maybes(t, filter, item), "a counter wrapped")
	require.NoError(t, filter.Add(t.Context(), slices.Repeat(item, 24)))
	require.NoError(t, filter.Remove(t.Context(), slices.Repeat(item, 39)))
	require.Equal(t, 1, maybes(t, filter, item), "a full counter was counted down")
}

func TestRepeatedCommandsDenyNothing(t *testing.T) {
	t.Parallel()
	client, lossy := servertest.Redis(t).Client, &spy{}
	client.AddHook(lossy)
	filter, list := open(t, client), items("user:", 500)
	lossy.repeat = true
	build(t, filter, bloom.Options{Capacity: 1000, Counting: true}, list) // Each counts twice.
	require.NoError(t, filter.Remove(t.Context(), list))
	require.Equal(t, len(list), maybes(t, filter, list))
	require.NoError(t, filter.Remove(t.Context(), items("never added", 50)))
	require.Equal(t, len(list), maybes(t, filter, list))
}

func TestOnlyACountingFilterRemoves(t *testing.T) {
	t.Parallel()
	filter, list := open(t, servertest.Redis(t).Client), items("user:", 50)
	build(t, filter, bloom.Options{Capacity: 100}, list)
	require.ErrorContains(t, filter.Remove(t.Context(), list), "Counting")
	require.Equal(t, len(list), maybes(t, filter, list))
}

func TestARebuildKeepsAnsweringAndLosesNothing(t *testing.T) {
	t.Parallel()
	client := servertest.Redis(t).Client
	reader, writer, builder := open(t, client), open(t, client), open(t, client)
	old, during, absent := items("old", 500), items("during", 500), items("absent", 1000)
	_, err := builder.Build(t.Context(), bloom.Options{Capacity: 1000}, func(add func([]string) error) error {
		require.Equal(t, len(absent), maybes(t, reader, absent), "it is half built")
		return add(old)
	})
	require.NoError(t, err)
	keys := client.DBSize(t.Context()).Val()

	_, err = builder.Build(t.Context(), bloom.Options{Capacity: 50_000}, func(add func([]string) error) error {
		require.NoError(t, writer.Add(t.Context(), during))
		require.Equal(t, 1000, maybes(t, reader, slices.Concat(old, during)))
		require.Less(t, maybes(t, reader, absent), 20)
		_, err := open(t, client).Build(t.Context(), bloom.Options{Capacity: 1}, nil)
		require.ErrorIs(t, err, bloom.ErrBusy)
		status, err := reader.Status(t.Context())
		require.NoError(t, err)
		require.True(t, status.Building)
		return add(old)
	})
	require.NoError(t, err)
	require.Equal(t, 1000, maybes(t, reader, slices.Concat(old, during)))
	status, err := reader.Status(t.Context())
	require.NoError(t, err)
	require.Equal(t, bloom.Status{Items: 1000, Capacity: 50_000}, status)

	failure := errors.New("the table went away")
	_, err = builder.Build(t.Context(), bloom.Options{Capacity: 10}, func(func([]string) error) error { return failure })
	require.ErrorIs(t, err, failure)
	require.Equal(t, 1000, maybes(t, reader, slices.Concat(old, during)))
	require.Equal(t, keys, client.DBSize(t.Context()).Val(), "bitmaps were left behind")
	require.NoError(t, writer.Drop(t.Context()))
	require.Zero(t, client.DBSize(t.Context()).Val())
}

func TestAnyEvictionAnswersMaybe(t *testing.T) {
	t.Parallel()
	client := servertest.Redis(t).Client
	filter, list := open(t, client), items("user:", 1000)
	for _, seal := range []bool{true, false} {
		build(t, filter, bloom.Options{Capacity: 1000}, list)
		keys := slices.DeleteFunc(client.Keys(t.Context(), "*").Val(), func(key string) bool { return strings.HasSuffix(key, "}") != seal })
		client.Del(t.Context(), keys[:5]...)
		require.NoError(t, filter.Add(t.Context(), items("later", 200)), "an add must not bring an empty bitmap back")
		require.Equal(t, len(list), maybes(t, filter, list))
		require.Equal(t, map[bool]bloom.Problem{true: bloom.Missing, false: bloom.Evicted}[seal], problem(t, filter))
	}
}

func TestASnapshotAnswersMaybe(t *testing.T) {
	t.Parallel()
	server := servertest.Redis(t)
	filter, later := open(t, server.Client), items("later", 100)
	build(t, filter, bloom.Options{Capacity: 1000}, nil)
	require.NoError(t, server.Client.Save(t.Context()).Err())
	require.NoError(t, filter.Add(t.Context(), later))
	server.Kill()
	answers, err := filter.MayContain(t.Context(), later)
	require.Error(t, err)
	require.NotContains(t, answers, false)

	require.NoError(t, server.Start())
	require.Equal(t, len(later), maybes(t, filter, later))
	require.Equal(t, bloom.RolledBack, problem(t, filter))
}

func TestAFilterThatLostAnItemIsNotVouchedForAgain(t *testing.T) {
	t.Parallel()
	ctx, client := t.Context(), servertest.Redis(t).Client
	lost, options := items("lost", 1), bloom.Options{Capacity: 1000, Expiring: true}
	lose := func(add func([]string) error) error {
		const snapshot = `for _, key in ipairs(redis.call('KEYS', '*')) do redis.call('COPY', key, key, 'DB', 1) end return 1`
		return errors.Join(client.Eval(ctx, snapshot, nil).Err(), add(lost), client.Do(ctx, "swapdb", 0, 1).Err())
	}
	for name, c := range map[string]struct{ duringBuild, addsAfter bool }{
		"in use": {}, "in use, and added to": {addsAfter: true}, "being built": {duringBuild: true},
	} {
		require.NoError(t, client.FlushAll(ctx).Err())
		filter := open(t, client)
		var fill func(func([]string) error) error
		if c.duringBuild {
			fill = lose
		}
		generation, err := filter.Build(ctx, options, fill)
		require.NoError(t, err)
		if !c.duringBuild {
			require.NoError(t, lose(func(list []string) error { return filter.Add(ctx, list) }))
		}
		require.NoError(t, open(t, client).Add(ctx, items("someone else's", 100)))
		if c.addsAfter {
			require.NoError(t, filter.Add(ctx, items("later", 100)))
		}
		_, err = generation.Vouch(ctx, time.Now().Add(time.Hour))
		require.NoError(t, err)
		require.Equal(t, 1, maybes(t, open(t, client), lost), name)
		require.Equal(t, bloom.RolledBack, problem(t, filter), name)
	}
}

func TestAnExpiringFilterNeedsVouching(t *testing.T) {
	t.Parallel()
	filter, absent := open(t, servertest.Redis(t).Client), items("user:", 100)
	generation := build(t, filter, bloom.Options{Capacity: 1000, Expiring: true, Pattern: `^user:\d+$`}, nil)
	require.Equal(t, len(absent), maybes(t, filter, absent))

	_, err := generation.Vouch(t.Context(), time.Now().Add(time.Hour))
	require.NoError(t, err)
	require.Zero(t, maybes(t, filter, absent))
	require.Equal(t, 100, maybes(t, filter, items("user:email:", 100)), "it does not speak for these")

	_, err = generation.Vouch(t.Context(), time.Now().Add(50*time.Millisecond))
	require.NoError(t, err)
	servertest.Eventually(t, func() error {
		if maybes(t, filter, absent) < len(absent) {
			return errors.New("it still denies")
		}
		return nil
	})
	require.Equal(t, bloom.Behind, problem(t, filter))

	build(t, filter, bloom.Options{Capacity: 1000, Expiring: true}, nil)
	_, err = generation.Vouch(t.Context(), time.Now().Add(time.Hour))
	require.ErrorIs(t, err, bloom.ErrReplaced)
	require.Equal(t, len(absent), maybes(t, filter, absent), "the old builder vouched for the new generation")
}

// The positions are part of the stored format.
func TestAStoredFilterIsRead(t *testing.T) {
	t.Parallel()
	client := servertest.Redis(t).Client
	build(t, open(t, client), bloom.Options{Capacity: 10, ErrorRate: 0.125}, []string{"user:1"})
	var set []string
	for _, key := range client.Keys(t.Context(), "*}:*").Val() {
		for i, b := range client.Get(t.Context(), key).Val() {
			if b != 0 {
				set = append(set, fmt.Sprintf("%s byte %d", key[:strings.Index(key, "}")+1], i))
			}
		}
	}
	const seal = "cachecanal:bloom:1:{users:3}"
	require.Equal(t, []string{seal + " byte 0", seal + " byte 46", seal + " byte 62"}, set)
}

func TestBadOptions(t *testing.T) {
	t.Parallel()
	for want, options := range map[string]bloom.Options{
		"capacity is 0":    {},
		"error rate is 3":  {Capacity: 1, ErrorRate: 3},
		"1024 is the most": {Capacity: 1 << 40},
		"pattern":          {Capacity: 1, Pattern: "("},
	} {
		require.ErrorContains(t, options.Validate(), want)
	}
	_, err := bloom.Open(nil, "a}b")
	require.ErrorContains(t, err, "fix: ")
}
