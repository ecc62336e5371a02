package retry

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/cachecanal/cachecanal/internal/trouble"
)

// Check returns what would keep the queue from working. It changes nothing.
func (q *Queue) Check(ctx context.Context) error {
	if err := q.requestTopics(ctx, true); err != nil {
		return err
	}
	if _, err := q.offsets(ctx, q.Topic()); err != nil {
		return err
	}
	if err := q.tryFetch(ctx); err != nil {
		return err
	}
	return q.tryCommit(ctx)
}

// tryFetch fetches from any broker. Kafka checks the permission first, so the topic need not be there, or exist.
func (q *Queue) tryFetch(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	metadata, err := q.client.Metadata(ctx, &kafka.MetadataRequest{Topics: []string{q.Topic()}})
	if err != nil {
		return q.explain(err)
	}
	var conn *kafka.Conn
	err = kafka.BrokerNotAvailable
	for _, broker := range metadata.Brokers {
		if conn, err = q.dialer().DialPartition(ctx, "tcp", "", kafka.Partition{Topic: q.Topic(), Leader: broker}); err == nil {
			break
		}
	}
	if err != nil {
		return q.explain(err)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	_, _ = conn.Seek(0, kafka.SeekAbsolute|kafka.SeekDontCheck) // This sends nothing.
	return unlessAllowed(q.explain(conn.ReadBatchWith(kafka.ReadBatchConfig{MaxBytes: 1, MaxWait: time.Millisecond}).Close()))
}

// tryCommit commits as a member that does not exist. Kafka checks the permission, which joining needs too, and then
// rejects the commit with no effect on the group.
func (q *Queue) tryCommit(ctx context.Context) error {
	stranger := &kafka.Generation{ID: math.MaxInt32, MemberID: "cachecanal-check"}
	return unlessAllowed(q.commit(ctx, q.Topic(), stranger, 0, commit{}))
}

// unlessAllowed drops the answers that a broker gives to a trial request once it has allowed it.
func unlessAllowed(err error) error {
	switch code, _ := errors.AsType[kafka.Error](err); code {
	case kafka.UnknownTopicOrPartition, kafka.NotLeaderForPartition, kafka.ReplicaNotAvailable, kafka.OffsetOutOfRange,
		kafka.UnknownMemberId, kafka.IllegalGeneration, kafka.GroupIdNotFound, kafka.RebalanceInProgress:
		return nil
	}
	return err
}

// isRefusal reports whether the error needs a person, and not only time.
func isRefusal(err error) bool { return err != nil && !errors.Is(err, trouble.ErrUnreachable) }
