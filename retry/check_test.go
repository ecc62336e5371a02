package retry

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/segmentio/kafka-go/sasl/plain"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cachecanal/cachecanal/internal/servertest"
	"github.com/cachecanal/cachecanal/internal/trouble"
)

func TestAnAccountThatCanWriteAndNotRead(t *testing.T) {
	const topic, group = kmsg.ACLResourceTypeTopic, kmsg.ACLResourceTypeGroup
	allow := func(resource kmsg.ACLResourceType, operation kmsg.ACLOperation) kfake.ACL {
		return kfake.ACL{Resource: resource, Name: "cachecanal.", Pattern: kmsg.ACLResourcePatternTypePrefixed, Operation: operation, Allow: true}
	}
	for name, c := range map[string]struct {
		also    []kfake.ACL
		refusal string
	}{
		"the topic":           {[]kfake.ACL{allow(group, kmsg.ACLOperationRead)}, "Topic Authorization Failed"},
		"the group":           {[]kfake.ACL{allow(topic, kmsg.ACLOperationRead), allow(group, kmsg.ACLOperationDescribe)}, "Group Authorization Failed"},
		"the group's commits": {[]kfake.ACL{allow(topic, kmsg.ACLOperationRead)}, "Group Authorization Failed"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			writer := append(c.also, allow(topic, kmsg.ACLOperationWrite), allow(topic, kmsg.ACLOperationCreate)) //nolint:gocritic // A new list.
			broker := servertest.Kafka(t, kfake.EnableSASL(), kfake.EnableACLs(), kfake.User("PLAIN", "writer", "p", writer...),
				kfake.User("PLAIN", "reader", "p", append([]kfake.ACL{allow(topic, kmsg.ACLOperationRead), allow(group, kmsg.ACLOperationRead)}, writer...)...))
			as := func(user string) *rig {
				return newRig(t, Config{Pipeline: "p", Brokers: []string{broker.Addr}, SASL: plain.Mechanism{Username: user, Password: "p"}})
			}
			r := as("writer")
			check := func() {
				t.Helper()
				err := r.Check(t.Context())
				require.ErrorContains(t, err, c.refusal)
				require.ErrorContains(t, err, "fix: allow Read")
				require.NotErrorIs(t, err, trouble.ErrUnreachable)
				require.NoError(t, as("reader").Check(t.Context()))
			}
			check()
			require.Nil(t, broker.TopicInfo(r.Topic()))
			r.publish("a")
			check()

			status, _ := r.Status(t.Context())
			require.EqualValues(t, 1, status.Jobs)
			require.Contains(t, status.Problem, c.refusal)
			r.consume()
			servertest.Eventually(t, func() error {
				if jobs, drained, err := r.Backlog(t.Context()); jobs != 1 || drained || !strings.Contains(fmt.Sprint(err), c.refusal) {
					return errors.Join(fmt.Errorf("%d jobs", jobs), err)
				}
				return nil
			})
		})
	}
}

func TestCheckLeavesARunningGroupAlone(t *testing.T) {
	r, broker := onFakeBroker(t)
	require.NoError(t, r.Check(t.Context()))
	require.Nil(t, broker.GroupInfo(r.Topic()))
	r.consume()
	r.publish("a")
	r.awaitDrained()
	before := broker.GroupInfo(r.Topic())
	require.NoError(t, newRig(t, r.config).Check(t.Context()))
	require.Equal(t, before, broker.GroupInfo(r.Topic()))
}

func TestAGroupThatIsRefusedLaterIsCountedFromItsLastCommits(t *testing.T) {
	r, broker := onFakeBroker(t)
	stop := r.consume()
	r.publish("a")
	r.awaitDrained()
	stop()
	broker.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetFetch}, Err: kerr.GroupAuthorizationFailed, Count: -1})
	r.publish("b")
	status, err := r.Status(t.Context())
	require.ErrorContains(t, err, "fix: allow Read")
	require.EqualValues(t, 1, status.Jobs)
}
