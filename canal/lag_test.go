package canal

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// playedReplica is a channel that is looked at on a made-up clock.
type playedReplica struct {
	channel
	lag          channelLag
	now          time.Time
	read         origins
	readerBehind bool
}

func newPlayedReplica(period time.Duration) *playedReplica {
	start := Point{"log.1", 100}
	r := &playedReplica{now: time.Unix(1e9, 0), channel: channel{
		source: "db:3306", sourceID: 1, receiver: "Yes", applying: true, received: start, applied: start,
		heartbeats: "1", period: period, timeout: time.Minute,
	}}
	r.lag.observe(r.now, r.channel, r.read, r.readerBehind)
	return r
}

// play looks at the channel for some time, after each step.
func (r *playedReplica) play(duration time.Duration, steps ...func()) {
	for range duration / samplePeriod {
		r.now = r.now.Add(samplePeriod)
		for _, step := range steps {
			step()
		}
		r.lag.observe(r.now, r.channel, r.read, r.readerBehind)
	}
}

func (r *playedReplica) beat()    { r.heartbeats += "1" }
func (r *playedReplica) receive() { r.received.Offset += 100 }

// apply applies all that has been received. The last of it began on a server some time ago.
func (r *playedReplica) apply(serverID uint32, ago time.Duration) func() {
	return func() {
		r.applied, r.read.newest = r.received, provenance{ServerID: serverID, Time: uint32(r.now.Add(-ago).Unix())}
		r.read.foreign++
	}
}

// drop applies all that has been received, and logs none of it.
func (r *playedReplica) drop()  { r.applied = r.received }
func (r *playedReplica) write() { r.read.own++ }

func (r *playedReplica) rotate() { r.received = Point{r.received.File + "1", 4} }

func (r *playedReplica) expect(t *testing.T, least, most time.Duration, problem string) {
	t.Helper()
	assert.WithinRange(t, r.lag.asOf, r.now.Add(-most), r.now.Add(-least))
	if err := r.lag.problem(r.now, "replica"); problem == "" {
		assert.NoError(t, err)
	} else {
		assert.ErrorContains(t, err, problem)
	}
}

const second = time.Second

func TestAnIdleReplicaIsCurrentAsOfItsLastHeartbeat(t *testing.T) {
	r := newPlayedReplica(30 * second)
	r.play(second)
	r.expect(t, time.Minute, time.Minute, "")
	r.play(samplePeriod, r.beat)
	r.expect(t, 0, samplePeriod, "")
	r.play(30 * second)
	r.expect(t, 30*second, 31*second, "")
	r.play(4 * second)
	r.expect(t, 34*second, 35*second, "no heartbeat from its source db:3306 for 34s")
}

func TestHeartbeatsThatCannotBeSeenGiveTheTimeOut(t *testing.T) {
	r := newPlayedReplica(time.Minute)
	r.heartbeats = ""
	r.play(second, r.receive, r.apply(1, 0))
	r.expect(t, 0, 2*second, "")
	r.play(5 * time.Minute)
	r.expect(t, time.Minute, time.Minute, "")
	r.receiver = "Connecting"
	r.play(10 * second)
	r.expect(t, 70*second, 70*second, "is not connected")
}

func TestWhatIsReceivedCountsOnceItIsApplied(t *testing.T) {
	r := newPlayedReplica(second)
	r.play(second, r.beat)
	r.play(second, r.receive)
	r.play(9*second, r.beat)
	r.expect(t, 10*second, 11*second, "has not applied what it received 10s ago")
	r.play(samplePeriod, r.beat, r.apply(1, 10*second))
	r.expect(t, 0, samplePeriod, "")
}

// Seconds_Behind_Source is zero throughout.
func TestAReceiverThatIsBehindIsCounted(t *testing.T) {
	r := newPlayedReplica(second)
	r.play(5*second, r.receive, r.apply(1, 10*time.Minute))
	r.play(second)
	r.expect(t, 10*time.Minute, 10*time.Minute+3*second, "receives transactions 10m")
	r.play(second, r.receive, r.apply(1, 0))
	r.expect(t, 0, 2*second, "")
}

func TestABacklogIsNotTakenToBeAsPromptAsWhatCameBefore(t *testing.T) {
	for name, interrupt := range map[string]func(*playedReplica){
		"stopped":       func(r *playedReplica) { r.receiver = "No" },
		"silent":        func(*playedReplica) {},
		"reader-behind": func(r *playedReplica) { r.readerBehind, r.period = true, time.Hour },
	} {
		t.Run(name, func(t *testing.T) {
			r := newPlayedReplica(second)
			r.play(second, r.receive, r.apply(1, 0))
			r.play(second, r.beat)
			interrupt(r)
			r.play(10 * time.Minute)
			r.receiver = "Yes"
			r.play(second, r.receive, r.drop) // We have read none of it yet.
			r.expect(t, 10*time.Minute, 10*time.Minute+2*second, "")
		})
	}
}

func TestAReplicaThatWasStoppedGetsNoBenefitOfTheDoubt(t *testing.T) {
	r := newPlayedReplica(30 * second)
	r.receiver = "No"
	r.play(time.Hour)
	r.receiver = "Yes"
	r.play(10 * second)
	assert.Zero(t, r.lag.asOf)
}

func TestOneSlowStatementIsNoProblem(t *testing.T) {
	r := newPlayedReplica(30 * second)
	r.play(second, r.beat)
	r.play(20 * second)
	r.play(samplePeriod, r.receive, r.apply(1, 15*second))
	r.play(20 * second)
	r.expect(t, 35*second, 37*second, "")
}

func TestASourcesClockCannotHideAStoppedApplier(t *testing.T) {
	r := newPlayedReplica(second)
	r.play(second, r.receive, r.apply(1, -time.Hour))
	r.applying = false
	r.play(time.Minute, r.receive)
	r.expect(t, time.Minute, time.Minute+second, "has stopped replicating")
}

func TestHeartbeatsOfAnotherReplicaProveNothing(t *testing.T) {
	r := newPlayedReplica(second)
	r.play(5*second, r.receive, r.apply(7, 0))
	r.expect(t, 0, 2*second, "")
	r.play(10*second, r.beat)
	r.expect(t, 10*second, 12*second, "is itself a replica")
	r.readerBehind = true
	r.play(second, r.beat)
	r.expect(t, 11*second, 13*second, "")
	r.readerBehind = false

	r.play(second, r.receive, r.apply(1, 0)) // The source has been promoted.
	r.play(10*second, r.beat)
	r.expect(t, 0, samplePeriod, "")
}

func TestAFilteredReplicaNeedsEvidence(t *testing.T) {
	const reason = "filters out all that it receives"
	for name, evidence := range map[string]func(*playedReplica){
		"heartbeats-between-commits": func(r *playedReplica) { r.mariaDB = true; r.beat() },
		"time-of-the-last-received":  func(r *playedReplica) { r.committed = uint32(r.now.Unix()) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newPlayedReplica(second)
			r.play(10*second, r.receive, r.drop)
			assert.Zero(t, r.lag.asOf)
			assert.ErrorContains(t, r.lag.problem(r.now, "replica"), reason)

			r.play(second, r.receive, r.apply(1, 0))
			r.play(time.Minute, r.receive, r.drop, r.beat) // MySQL sends these while it skips.
			r.expect(t, 55*second, time.Minute, reason)
			r.play(time.Minute, r.receive, r.drop, func() { evidence(r) })
			r.expect(t, 0, 2*second, "")
		})
	}
}

func TestAFilteredBacklogIsCounted(t *testing.T) {
	r := newPlayedReplica(second)
	r.play(5*second, r.receive, r.drop, func() { r.committed = uint32(r.now.Add(-time.Hour).Unix()) })
	assert.ErrorContains(t, r.lag.problem(r.now, "replica"), "receives transactions 1h")
}

func TestThePrimaryOfAPairGetsItsOwnWritesBack(t *testing.T) {
	for name, past := range map[string]provenance{"none": {}, "the-other's": {ServerID: 1, Time: 1}, "a-third's": {ServerID: 7, Time: 1}} {
		t.Run(name, func(t *testing.T) {
			r := newPlayedReplica(second)
			r.read.newest = past
			r.play(5*second, r.write, r.receive, r.drop)
			r.expect(t, 0, second, "")
			r.play(second, r.write, r.rotate, r.drop)
			r.expect(t, 0, second, "")
		})
	}
}

func TestLocalWritesDoNotHideAStoppedSource(t *testing.T) {
	r := newPlayedReplica(time.Minute)
	r.play(second, r.receive, r.apply(7, 0))
	for range 3 {
		r.play(samplePeriod, r.write, r.rotate, r.drop)
		r.play(samplePeriod, r.write, r.receive, r.drop) // MariaDB's checkpoint event
		r.play(10*second, r.write)
	}
	r.expect(t, 30*second, 33*second, "is itself a replica")
}

func TestAChainIsKnownByItsGTIDs(t *testing.T) {
	const serverA, serverB = "aaaaaaaa-0000-0000-0000-000000000000", "bbbbbbbb-0000-0000-0000-000000000000"
	const own = "cccccccc-0000-0000-0000-000000000000"
	for relayed, records := range map[bool][]map[string]string{
		true: {
			{"master_server_id": "2", "gtid_slave_pos": "0-1-2,2-12-2"},
			{"source_uuid": serverB, "executed_gtid_set": serverA + ":1-9"},
		},
		false: {
			{"master_server_id": "2", "gtid_slave_pos": "0-1-9,1-2-3"},
			{"source_uuid": serverB, "executed_gtid_set": serverA + ":1-9,\n" + serverB + ":1"},
			{"source_uuid": serverB, "executed_gtid_set": ""},
			{"master_server_id": "2", "gtid_slave_pos": "0-5-9"},
			{"source_uuid": serverB, "executed_gtid_set": own + ":1-9"},
		},
	} {
		for _, record := range records {
			replica := identity("5@db")
			if record["source_uuid"] != "" {
				replica = "5/" + own + "@db"
			}
			assert.Equal(t, relayed, parseChannel(record, replica, time.Minute).relayed, record)
		}
	}
}
