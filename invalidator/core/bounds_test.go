package core

import (
	"cmp"
	"errors"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/invalidator/rules"
	"github.com/cachecanal/cachecanal/invalidator/target"
)

var errFailed = errors.New("failed")

// driver feeds a core more batches than a script could hold, and answers each action at once.
type driver struct {
	*Core
	clock  time.Time
	offset uint64
	// answer, unless it returns false, replaces a healthy server's answer. Nil is none.
	answer func(Action) (Event, bool)
	inbox  []Event
	// paused is set while the core wants no batch.
	paused bool
	// lookUps go with each batch, which is lag behind the log's end.
	lookUps []rules.LookUp
	lag     time.Duration
	// deleted counts the targets that were sent, by reason.
	deleted [LargeTag + 1]int
	sweeps  int
	// mostEntries and mostBytes are the peaks of the list of work.
	mostEntries, mostBytes int
}

func newDriver(t testing.TB, config Config) *driver {
	rule, err := rules.Rule{Table: "shop.users", Keys: []string{"user:{id}"}}.Compile()
	require.NoError(t, err)
	config.Rules = cmp.Or(config.Rules, rules.NewSet(rule))
	d := &driver{clock: time.Unix(1e9, 0), answer: func(Action) (Event, bool) { return nil, false }}
	d.Core = New(d.clock, config, nil)
	d.step(NameChecked{})
	d.batch(0)
	return d
}

func (d *driver) step(event Event) {
	d.inbox = append(d.inbox[:0], event)
	for i := 0; i < len(d.inbox); i++ {
		for _, action := range d.Step(d.clock, d.inbox[i]) {
			reply := d.healthyAnswer(action)
			if other, replaced := d.answer(action); replaced {
				reply = other
			}
			if reply != nil {
				d.inbox = append(d.inbox, reply)
			}
		}
	}
}

func (d *driver) healthyAnswer(action Action) Event {
	switch a := action.(type) {
	case Follow:
		return Connection{}
	case Read:
		d.paused = false
	case Delete:
		d.deleted[a.Reason] += len(a.Targets)
		return Deleted{ID: a.ID}
	case LookUp:
		return LookedUp{ID: a.ID, Targets: target.Keys(a.LookUp.Starts[0])}
	case NextPage:
		return LookedUp{ID: a.ID}
	case Publish:
		return Published{ID: a.ID}
	case AwaitReplica:
		return ReplicaChecked{ID: a.ID, Addr: a.Addr}
	case ListMasters:
		return MastersListed{Addrs: []string{"redis"}}
	case Visit:
		return Visited{Addr: a.Addr, Identity: "same", Records: []Record{{Missing: true}}}
	case WriteMark:
		return Marked{Addr: a.Addr}
	case Sweep:
		d.sweeps++
		return Swept{Sweeps: a.Sweeps}
	case Save:
		return Saved{}
	}
	return nil
}

// batch lets time pass, and then gives the core a batch, or a tick if it wants none.
func (d *driver) batch(after time.Duration, targets ...target.Target) {
	d.clock = d.clock.Add(after)
	if d.paused {
		d.step(Tick{})
		return
	}
	d.paused, d.offset = true, d.offset+1
	through := canal.Progress{Point: canal.Point{File: "binlog.1", Offset: d.offset}}
	d.step(Batch{
		Stream: 1, Targets: targets, LookUps: d.lookUps, State: canal.State{Position: canal.Position{Progress: through}}, Through: through,
		VisibleAt: d.clock, CompleteAsOf: d.clock.Add(-d.lag), ReadAsOf: d.clock.Add(-d.lag),
	})
}

// run gives the core so many batches, one each period, and notes the peaks.
func (d *driver) run(batches int, period time.Duration, targets func(i int) []target.Target) {
	for i := range batches {
		d.batch(period, targets(i)...)
		entries, bytes := d.Size()
		d.mostEntries, d.mostBytes = max(d.mostEntries, entries), max(d.mostBytes, bytes)
	}
}

func noKeys(int) []target.Target { return nil }

func oneKey(i int) []target.Target { return target.Keys("user:" + strconv.Itoa(i)) }

func (d *driver) requireDone(t *testing.T) {
	t.Helper()
	t.Logf("at most %d entries and %d bytes", d.mostEntries, d.mostBytes)
	require.Empty(t, d.unfinished)
	require.NoError(t, d.Status(d.clock).NotReady())
}

func TestTenMinutesOfSecondDeletesTakeFewEntries(t *testing.T) {
	const batches = 11 * 60 * 1000
	d := newDriver(t, Config{SecondDelete: 10 * time.Minute})
	d.run(batches, time.Millisecond, oneKey)
	require.Equal(t, batches, d.deleted[First], "the stream was held up")
	require.LessOrEqual(t, d.mostEntries, grainsPerWait+5)
	require.Less(t, d.mostBytes, maxWaitingBytes)

	d.run(11*60, time.Second, noKeys)
	require.Equal(t, batches, d.deleted[Again])
	d.requireDone(t)
}

func TestTheStreamWaitsWhileSecondDeletesFillTheirMemory(t *testing.T) {
	d := newDriver(t, Config{SecondDelete: time.Minute})
	long := target.Keys("user:" + strings.Repeat("1", 100_000))
	d.run(1000, time.Millisecond, func(int) []target.Target { return long })
	require.True(t, d.paused)
	require.Less(t, d.mostBytes, maxWaitingBytes+2*maxGroupBytes)

	d.run(70, time.Second, noKeys)
	require.Equal(t, d.deleted[First], d.deleted[Again])
	d.requireDone(t)
}

func TestSecondDeletesThatHangCannotFailPastTheBound(t *testing.T) {
	shards := []string{"a", "b", "c", "d"}
	d := newDriver(t, Config{SecondDelete: 10 * time.Second})
	mayFail := 0
	d.answer = func(action Action) (Event, bool) {
		if a, ok := action.(Delete); ok && a.Reason == Again {
			mayFail += len(shards) * target.Bytes(a.Targets)
			return nil, true
		}
		_, lists := action.(ListMasters)
		return MastersListed{Addrs: shards}, lists
	}
	short := slices.Repeat(target.Keys("user:1234567"), 1000)
	d.run(1000, time.Millisecond, func(int) []target.Target { return short })
	d.run(150, 100*time.Millisecond, noKeys)
	require.InDelta(t, maxWaitingBytes, mayFail, maxWaitingBytes/4)
}

func TestPatternsThatWaitForNamesDoNotPauseTheStream(t *testing.T) {
	const batches = 1000
	d := newDriver(t, Config{})
	var waiting []Event
	d.answer = func(action Action) (Event, bool) {
		a, ok := action.(Delete)
		if ok && a.Reason == LargeTag {
			waiting = append(waiting, Deleted{ID: a.ID})
			return nil, true
		}
		return Deleted{ID: a.ID, LargeTags: a.Targets}, ok
	}
	long := strings.Repeat("1", 100_000)
	d.run(batches, time.Millisecond, func(i int) []target.Target { return []target.Target{target.Like(long, strconv.Itoa(i))} })
	require.Equal(t, batches, d.deleted[First], "the stream was held up")
	require.Less(t, d.mostBytes, maxWaitingBytes+2*maxGroupBytes)

	d.answer = func(Action) (Event, bool) { return nil, false }
	for _, reply := range waiting {
		d.step(reply)
	}
	d.run(10, time.Second, noKeys)
	require.NotZero(t, d.sweeps)
	d.requireDone(t)
}

func TestADeadReplicaTakesBoundedMemory(t *testing.T) {
	const batches = 60 * 60 * 10
	d := newDriver(t, Config{Settings: Settings{Replicas: []string{"replica"}}})
	d.answer = func(action Action) (Event, bool) {
		a, ok := action.(AwaitReplica)
		return ReplicaChecked{ID: a.ID, Addr: a.Addr, Err: errFailed}, ok
	}
	long := target.Keys("user:" + strings.Repeat("1", 1000))
	d.run(batches, 100*time.Millisecond, func(int) []target.Target { return long })
	require.Equal(t, batches, d.deleted[First], "the stream was held up")
	require.Less(t, d.mostEntries, 400)
	require.Less(t, d.mostBytes, maxWaitingBytes+2*maxGroupBytes)
	require.Zero(t, d.sweeps)

	d.answer = func(Action) (Event, bool) { return nil, false }
	d.run(10*60, time.Second, noKeys)
	require.Equal(t, 1, d.sweeps)
	d.requireDone(t)
}

func TestRepeatsOfRefusedKeysAreKeptOnce(t *testing.T) {
	const batches, keys = 2 * 60 * 1000, 100
	d, refusing := newDriver(t, Config{}), true
	d.answer = func(action Action) (Event, bool) {
		a, ok := action.(Delete)
		return Deleted{ID: a.ID, Failures: target.Failures{{Targets: a.Targets, Refused: true, Err: errFailed}}}, ok && refusing
	}
	d.run(batches, time.Millisecond, func(i int) []target.Target { return oneKey(i % keys) })
	require.Equal(t, batches, d.deleted[First], "the stream was held up")
	require.LessOrEqual(t, d.mostEntries, 3)
	require.Less(t, d.mostBytes, 3*2*keys*target.Bytes(oneKey(keys)), "an entry may double before its repeats are removed")
	require.Less(t, d.deleted[Retry], batches/2)

	refusing = false
	d.run(3, time.Second, noKeys)
	require.Zero(t, d.sweeps)
	d.requireDone(t)
}

func TestOneUnansweredDeleteHoldsTheCheckpointInBoundedMemory(t *testing.T) {
	d := newDriver(t, Config{SecondDelete: 10 * time.Millisecond})
	before, unanswered := d.offset, ID(0)
	d.answer = func(action Action) (Event, bool) {
		a, ok := action.(Delete)
		if ok && unanswered == 0 {
			unanswered = a.ID
		}
		return nil, ok && a.ID == unanswered
	}
	d.run(10_000, time.Millisecond, oneKey)
	require.Greater(t, d.deleted[First], 9_000)
	require.Equal(t, before, d.Checkpoint().Source.Position.Offset)
	require.LessOrEqual(t, d.mostEntries, 4)

	d.step(Deleted{ID: unanswered})
	require.Greater(t, d.Checkpoint().Source.Position.Offset, d.offset-50, "only the last second deletes wait")
}

func TestTheStreamWaitsOnceManyDeletesAreUnanswered(t *testing.T) {
	d := newDriver(t, Config{})
	d.answer = func(action Action) (Event, bool) {
		_, ok := action.(Delete)
		return nil, ok
	}
	d.run(1000, slowReply, oneKey)
	require.Equal(t, maxSent, d.deleted[First])
}

func TestLargeTagsThatKeepChangingTakeFewEntriesAndLetTheCheckpointMove(t *testing.T) {
	d := newDriver(t, Config{})
	var emptying []ID
	d.answer = func(action Action) (Event, bool) {
		a, ok := action.(Delete)
		if ok && a.Reason == LargeTag {
			emptying = append(emptying, a.ID)
			return nil, true
		}
		return Deleted{ID: a.ID, LargeTags: a.Targets}, ok
	}
	for round := range 500 {
		d.run(10, time.Millisecond, func(i int) []target.Target { return []target.Target{target.Tag(strconv.Itoa((round + i) % 20))} })
		require.LessOrEqual(t, len(emptying), maxLargeTags)
		oldest := emptying[0]
		emptying = emptying[1:]
		d.step(Deleted{ID: oldest})
	}
	require.LessOrEqual(t, d.mostEntries, 2*maxLargeTags+1)
	require.Greater(t, d.Checkpoint().Source.Position.Offset, d.offset-10*3*maxLargeTags)
}

func TestAKeyThatIsTooLongForTheQueueWaitsForRedis(t *testing.T) {
	d, down := newDriver(t, Config{HasQueue: true}), true
	before, published := d.offset, []target.Target{}
	d.answer = func(action Action) (Event, bool) {
		switch a := action.(type) {
		case Delete:
			return Deleted{ID: a.ID, Failures: target.Failures{{Targets: a.Targets, Master: "redis", Err: errFailed}}}, down
		case Visit:
			return Visited{Addr: a.Addr, Err: errFailed}, down
		case Publish:
			published = append(published, a.Targets...)
		}
		return nil, false
	}
	d.batch(0, target.Keys("user:1", "user:"+strings.Repeat("1", MaxQueuedKey))...)
	d.run(60, time.Second, noKeys)
	require.Equal(t, oneKey(1), published)
	require.Equal(t, before, d.Checkpoint().Source.Position.Offset)

	down = false
	d.run(2, time.Second, noKeys)
	require.Equal(t, 1, d.deleted[Retry])
	require.Equal(t, d.offset, d.Checkpoint().Source.Position.Offset)
}

func TestOnlyAnotherTemplateThatIsReadyWaitsForAPass(t *testing.T) {
	d := newDriver(t, Config{})
	d.answer = func(action Action) (Event, bool) {
		_, ok := action.(Sweep)
		return nil, ok
	}
	own := d.allSweeps(canal.CauseDDL, "")
	d.step(Batch{Stream: 1, Sweeps: own})
	require.False(t, d.OtherSweepsWait(nil, d.clock), "it is not ready yet")
	d.batch(time.Second)
	require.True(t, d.OtherSweepsWait(nil, d.clock))
	require.False(t, d.OtherSweepsWait(own, d.clock))
}

// BenchmarkStep takes batches of three keys at 1,000 a second. Each is two steps, besides its share of the routine ones.
func BenchmarkStep(b *testing.B) {
	for _, wait := range []time.Duration{0, time.Second} {
		b.Run("second_delete="+wait.String(), func(b *testing.B) {
			d, keys := newDriver(b, Config{SecondDelete: wait}), target.Keys("user:1", "user:2", "user:3")
			b.ReportAllocs()
			for b.Loop() {
				d.batch(time.Millisecond, keys...)
			}
			require.Equal(b, b.N*len(keys), d.deleted[First])
		})
	}
}
