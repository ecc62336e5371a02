package retry

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/segmentio/kafka-go"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cachecanal/cachecanal/internal/servers"
	"github.com/cachecanal/cachecanal/internal/servertest"
	"github.com/cachecanal/cachecanal/internal/trouble"
	"github.com/cachecanal/cachecanal/invalidator/target"
)

// These tests break the broker, so they always run on kfake.

func onFakeBroker(t *testing.T) (*rig, *servers.Kafka) {
	t.Parallel()
	broker := servertest.Kafka(t)
	return newRig(t, Config{Brokers: []string{broker.Addr}}), broker
}

func TestPublishNeedsEveryReplicasAcknowledgement(t *testing.T) {
	r, broker := onFakeBroker(t)
	broker.Fault(kfake.Fault{
		Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.NotEnoughReplicas,
		When: func(request kmsg.Request) bool { return request.(*kmsg.ProduceRequest).Acks == -1 },
	})
	err := r.Publish(t.Context(), target.Keys("a"))
	require.ErrorIs(t, err, trouble.ErrUnreachable)
	require.ErrorContains(t, err, "Not Enough Replicas")
}

func TestTheBrokerIsDownAtFirstAndRestartsLater(t *testing.T) {
	r, broker := onFakeBroker(t)
	broker.Kill()
	r.consume()
	require.ErrorIs(t, r.Check(t.Context()), trouble.ErrUnreachable)
	require.ErrorIs(t, r.Publish(t.Context(), target.Keys("a")), trouble.ErrUnreachable)
	require.NoError(t, broker.Start())
	r.publish("a")
	r.expect(0, "a")

	r.cache.refuse("b")
	r.publish("b")
	r.awaitRefusals(1)
	broker.Kill()
	r.cache.refuse()
	require.NoError(t, broker.Start())
	r.publish("c")
	r.expect(0, "a", "b", "c")
}

func TestLeadersMove(t *testing.T) {
	r, broker := onFakeBroker(t)
	r.consume()
	r.publish("a")
	r.awaitDrained()
	node, _, err := broker.AddNode(-1, 0)
	require.NoError(t, err)
	require.NoError(t, broker.MoveTopicPartition(r.Topic(), 0, node))
	r.publish("b")
	r.expect(0, "a", "b")
}

func TestARetentionGapIsCommittedOnlyAfterASweepRequest(t *testing.T) {
	r, broker := onFakeBroker(t)
	r.publish("dropped")
	r.publish("kept")
	require.NoError(t, broker.DeleteRecords(r.Topic(), 0, 1))
	r.cache.refuse(sweepRequests)
	r.consume()
	r.awaitRefusals(3)
	require.True(t, r.status().Partitions[0].HasGap())
	r.cache.refuse()
	r.expect(1, "kept")
}

func TestRetentionOfFinishedJobsIsNoGap(t *testing.T) {
	r, broker := onFakeBroker(t)
	stop := r.consume()
	r.publish("a")
	r.awaitDrained()
	stop()
	require.NoError(t, broker.DeleteRecords(r.Topic(), 0, 1))
	r.publish("b")
	r.consume()
	r.expect(0, "a", "b")
}

func TestJobsThatVanishWithTheirTopicCauseASweep(t *testing.T) {
	for name, c := range map[string]struct {
		restart bool
		later   []string
	}{
		"and nothing follows":           {},
		"and others take their offsets": {later: []string{"a"}},
		"while the publisher restarts":  {restart: true},
	} {
		t.Run(name, func(t *testing.T) {
			r, broker := onFakeBroker(t)
			r.publish("lost")
			require.NoError(t, broker.DeleteTopic(r.Topic()))
			if c.restart {
				r = newRig(t, r.config)
			}
			for _, key := range c.later {
				r.publish(key)
			}
			r.consume()
			r.expect(1, c.later...)
		})
	}
}

func TestATopicThatIsDeletedWithNothingWaitingComesBack(t *testing.T) {
	r, broker := onFakeBroker(t)
	r.consume()
	r.publish("a")
	r.awaitDrained()
	require.NoError(t, broker.DeleteTopic(r.Topic()))
	r.publish("b")
	r.awaitDrained()
	deleted, _ := r.cache.seen()
	require.Equal(t, []string{"a", "b"}, deleted)
}

func TestATopicThatAppearsJustAfterTheGroupFormedIsConsumed(t *testing.T) {
	r, broker := onFakeBroker(t)
	r.publish("a")
	// Only the group's leader asks about the one topic alone.
	broker.Fault(kfake.Fault{
		Keys: []kmsg.Key{kmsg.Metadata}, Err: kerr.UnknownTopicOrPartition,
		When: func(request kmsg.Request) bool { return len(request.(*kmsg.MetadataRequest).Topics) == 1 },
	})
	r.consume()
	r.expect(0, "a")
}

func TestRefusalsNameTheirFix(t *testing.T) {
	for fix, fault := range map[string]kfake.Fault{
		"allow Create on the topic": {Keys: []kmsg.Key{kmsg.CreateTopics}, Err: kerr.TopicAuthorizationFailed},
		"yourself":                  {Keys: []kmsg.Key{kmsg.CreateTopics}, Err: kerr.PolicyViolation},
	} {
		t.Run(fix, func(t *testing.T) {
			r, broker := onFakeBroker(t)
			fault.Count = -1
			broker.Fault(fault)
			err := r.Check(t.Context())
			require.ErrorContains(t, err, fix)
			require.NotErrorIs(t, err, trouble.ErrUnreachable)

			// An account need not be allowed to create topics that are there.
			require.NoError(t, broker.CreateTopic(r.Topic(), 1, nil))
			require.NoError(t, broker.CreateTopic(r.DeadTopic(), 1, nil))
			r = newRig(t, r.config)
			require.NoError(t, r.Check(t.Context()))
			require.NoError(t, r.Publish(t.Context(), target.Keys("a")))
		})
	}
}

// A partition that loses its log keeps the group's commit, as after an unclean election.
func TestJobsThatLandBeforeTheCommitCauseASweep(t *testing.T) {
	for name, c := range map[string]struct {
		// lost is how many jobs the log is short of the commit.
		lost    int64
		publish func(*rig, *servers.Kafka) *rig
	}{
		"after a drain": {1, func(r *rig, _ *servers.Kafka) *rig {
			r.publish("skipped")
			return r
		}},
		"after Forget": {1, func(r *rig, _ *servers.Kafka) *rig {
			r.Forget()
			r.publish("skipped")
			return r
		}},
		"in a new process": {1, func(r *rig, _ *servers.Kafka) *rig {
			r = newRig(r.t, r.config)
			r.publish("skipped")
			return r
		}},
		"while the commits cannot be read": {1, func(r *rig, broker *servers.Kafka) *rig {
			var loaded atomic.Bool
			broker.Fault(kfake.Fault{
				Keys: []kmsg.Key{kmsg.OffsetFetch}, Err: kerr.CoordinatorLoadInProgress, When: func(kmsg.Request) bool { return !loaded.Load() },
			})
			r = newRig(r.t, r.config)
			require.ErrorIs(r.t, r.Publish(r.t.Context(), target.Keys("skipped")), kafka.GroupLoadInProgress)
			loaded.Store(true)
			r.publish("skipped")
			return r
		}},
		"with the sweep request, before a restart": {2, func(r *rig, _ *servers.Kafka) *rig {
			require.ErrorIs(r.t, r.Publish(r.t.Context(), target.Keys("skipped")), errLogCut)
			r.publish("skipped")
			return newRig(r.t, r.config)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			r, broker := onFakeBroker(t)
			r.publish("a")
			stop := r.consume()
			r.awaitDrained()
			stop()
			// Neither a dead letter nor a failed write may fix the commits that a later job is compared with.
			r.publishRaw(r.DeadTopic(), []byte("junk"))
			broker.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.NotEnoughReplicas, Count: 1})
			require.ErrorIs(t, r.Publish(t.Context(), target.Keys("refused")), kafka.NotEnoughReplicas)
			r.moveCommit(1 + c.lost)
			r = c.publish(r, broker)
			r.publish("b")
			r.consume()
			r.awaitDrained()
			deleted, sweeps := r.cache.seen()
			require.Contains(t, deleted, "b")
			require.NotEmpty(t, sweeps)
		})
	}
}

func TestADeadLetterNeedsNoCommits(t *testing.T) {
	r, broker := onFakeBroker(t)
	broker.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetFetch}, Err: kerr.CoordinatorLoadInProgress, Count: -1})
	r.publishRaw(r.DeadTopic(), []byte("junk"))
	letters, err := r.fetch(t.Context(), r.DeadTopic(), 0, 0, fetchBytes, fetchWait)
	require.NoError(t, err)
	require.Len(t, letters, 1)
}

func TestBacklogDoesNotHideALossFromPublish(t *testing.T) {
	r, _ := onFakeBroker(t)
	r.publish("a")
	r.moveCommit(1e9)
	r.Forget()
	ctx, cancel := context.WithCancel(t.Context())
	var asking sync.WaitGroup
	defer asking.Wait()
	defer cancel()
	asking.Go(func() {
		for ctx.Err() == nil {
			_, _, _ = r.Backlog(ctx)
		}
	})
	for range 30 {
		require.ErrorIs(t, r.Publish(ctx, target.Keys("skipped")), errLogCut)
	}
}

func TestARefusedGroupsLastCommitsGoWithTheirTopic(t *testing.T) {
	r, broker := onFakeBroker(t)
	r.publish("a")
	r.moveCommit(1e9)
	_, err := r.offsets(t.Context(), r.Topic())
	require.NoError(t, err)
	broker.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetFetch}, Err: kerr.GroupAuthorizationFailed, Count: -1})
	require.NoError(t, broker.DeleteTopic(r.Topic()))
	r.publish("b")
}
