package retry

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/cachecanal/cachecanal/internal/pause"
	"github.com/cachecanal/cachecanal/internal/trouble"
	"github.com/cachecanal/cachecanal/invalidator/target"
)

// Cache is where the jobs are carried out.
type Cache interface {
	// Delete returns the keys that it could not delete, and why.
	Delete(ctx context.Context, targets []target.Target) target.Failures
	// RequestSweep durably asks the pipeline's daemons to sweep, because deletes have been lost.
	RequestSweep(ctx context.Context, pipeline, reason string) error
}

const (
	// longestPause is how late a retry can be after Redis is back.
	longestPause = 2 * time.Second
	// A consumer that crashes keeps its partitions for sessionTimeout. Brokers accept 6 s and up.
	sessionTimeout = 10 * time.Second
)

type consumer struct {
	*Queue
	cache                      Cache
	kafkaTrouble, cacheTrouble *trouble.Log
}

// Consume carries out jobs as one member of the consumer group until ctx ends. It outlasts any outage, retries a
// job for as long as it takes, and commits its offset only after that.
func (q *Queue) Consume(ctx context.Context, cache Cache) {
	log := q.config.Logger
	c := &consumer{
		Queue: q, cache: cache,
		kafkaTrouble: trouble.New(log, "waiting for Kafka", "Kafka is back"),
		cacheTrouble: trouble.New(log, "deletes from Kafka fail; retrying", "deletes from Kafka succeed again"),
	}
	backoff := pause.NewBackoff(100*time.Millisecond, longestPause)
	for {
		err := c.takePart(ctx)
		if ctx.Err() != nil {
			return
		}
		c.kafkaTrouble.Set(err)
		_ = backoff.Wait(ctx)
	}
}

func (c *consumer) takePart(ctx context.Context) error {
	// A member that joins before the topic exists gets no partitions, and no error.
	c.created.Store(false)
	if err := c.createTopics(ctx); err != nil {
		return err
	}
	balancer := &watchfulBalancer{}
	group, err := kafka.NewConsumerGroup(kafka.ConsumerGroupConfig{
		GroupBalancers: []kafka.GroupBalancer{balancer},
		ID:             c.Topic(), Topics: []string{c.Topic()}, Brokers: c.config.Brokers, WatchPartitionChanges: true,
		SessionTimeout: sessionTimeout, RebalanceTimeout: sessionTimeout, HeartbeatInterval: time.Second,
		Dialer: &kafka.Dialer{ClientID: "cachecanal", Timeout: dialTimeout, TLS: c.config.TLS, SASLMechanism: c.config.SASL},
	})
	if err != nil {
		return err
	}
	defer leave(ctx, group)
	for {
		generation, err := group.Next(ctx)
		if errors.Is(err, kafka.RebalanceInProgress) {
			continue
		} else if err != nil {
			return c.explain(err)
		}
		if balancer.foundNothing.Load() {
			return c.explain(kafka.UnknownTopicOrPartition)
		}
		c.kafkaTrouble.Set(nil)
		for _, assignment := range generation.Assignments[c.Topic()] {
			// When one of these returns, the generation ends, and the next starts from the commits.
			generation.Start(func(ctx context.Context) {
				if err := c.consume(ctx, generation, assignment); ctx.Err() == nil {
					c.kafkaTrouble.Set(err)
					_ = pause.For(ctx, longestPause/2)
				}
			})
		}
	}
}

// watchfulBalancer notes when this member, as the leader, had no partitions to hand out. kafka-go's own watch misses
// a topic that appears just after that, and the whole group would idle for good.
type watchfulBalancer struct {
	kafka.RangeGroupBalancer
	foundNothing atomic.Bool
}

func (b *watchfulBalancer) AssignGroups(members []kafka.GroupMember, partitions []kafka.Partition) kafka.GroupMemberAssignments {
	b.foundNothing.Store(len(partitions) == 0)
	return b.RangeGroupBalancer.AssignGroups(members, partitions)
}

// leave says goodbye, so that the others take over at once. A process that is stopping does not wait long for it.
func leave(ctx context.Context, group *kafka.ConsumerGroup) {
	left := make(chan struct{})
	go func() {
		defer close(left)
		_ = group.Close()
	}()
	select {
	case <-left:
	case <-ctx.Done():
		select {
		case <-left:
		case <-time.After(dialTimeout):
		}
	}
}

func (c *consumer) consume(ctx context.Context, generation *kafka.Generation, assignment kafka.PartitionAssignment) error {
	id, next := assignment.ID, max(assignment.Offset, 0)
	for {
		messages, err := c.fetch(ctx, c.Topic(), id, next, fetchBytes)
		switch {
		case errors.Is(err, kafka.OffsetOutOfRange):
			next, err = c.crossGap(ctx, id, next)
		case err != nil:
			return err
		case len(messages) == 0:
			continue
		default:
			err = c.carryOut(ctx, next, messages)
			next = messages[len(messages)-1].Offset + 1
		}
		if err != nil {
			return err
		}
		if err := generation.CommitOffsets(map[string]map[int]int64{c.Topic(): {id: next}}); err != nil {
			return c.explain(err)
		}
	}
}

// crossGap returns the offset to go on from.
func (c *consumer) crossGap(ctx context.Context, id int, next int64) (int64, error) {
	bounds, err := c.bounds(ctx, c.Topic(), id)
	if err != nil {
		return 0, err
	}
	p := bounds[0]
	if p.Next = next; !p.HasGap() {
		return 0, c.explain(kafka.OffsetOutOfRange)
	}
	return p.First, c.requestSweep(ctx, fmt.Sprintf("partition %d of %s was to be read from offset %d, but holds %d to %d",
		id, c.Topic(), next, p.First, p.End))
}

func (c *consumer) requestSweep(ctx context.Context, reason string) error {
	c.config.Logger.Error("deletes have been lost in Kafka; asking the daemon for a sweep", "reason", reason)
	return c.persist(ctx, func() error { return c.cache.RequestSweep(ctx, c.config.Pipeline, reason) })
}

func (c *consumer) carryOut(ctx context.Context, expected int64, messages []kafka.Message) error {
	var keys []target.Target
	var dead []kafka.Message
	lost := ""
	for i, message := range messages {
		if message.Offset != expected+int64(i) && lost == "" {
			lost = fmt.Sprintf("partition %d of %s skips to offset %d", message.Partition, c.Topic(), message.Offset)
		}
		job, err := c.decode(message.Value)
		if keys = append(keys, job.Targets...); err == nil {
			if len(job.Targets) == 0 {
				lost = c.Topic() + " no longer has jobs that it had acknowledged"
			}
			continue
		}
		c.config.Logger.Error("moving a message to the dead letters", "partition", message.Partition, "offset", message.Offset, "error", err)
		dead = append(dead, c.deadLetter(message.Value, err))
		// Another pipeline's job holds none of our keys. Anything else may have.
		if !errors.Is(err, errForeign) {
			lost = fmt.Sprintf("offset %d in partition %d of %s: %v", message.Offset, message.Partition, c.Topic(), err)
		}
	}
	// The deletes come first: a Redis that is full takes those, and no request.
	err := c.persist(ctx, func() (err error) {
		if len(keys) > 0 {
			failures := c.cache.Delete(ctx, keys)
			keys, err = failures.Targets(), failures.Err()
		}
		return err
	})
	if err == nil && lost != "" {
		err = c.requestSweep(ctx, lost)
	}
	if err == nil && len(dead) > 0 {
		err = c.write(ctx, dead...)
	}
	return err
}

// persist tries until it succeeds, or ctx ends.
func (c *consumer) persist(ctx context.Context, try func() error) error {
	for backoff := pause.NewBackoff(50*time.Millisecond, longestPause); ; {
		err := try()
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if c.cacheTrouble.Set(err); err == nil {
			return nil
		}
		if err := backoff.Wait(ctx); err != nil {
			return err
		}
	}
}
