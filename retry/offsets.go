package retry

import (
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/segmentio/kafka-go"
)

// Partition is how far one partition has been consumed.
type Partition struct {
	ID int `json:"partition"`
	// First and End bound the offsets that Kafka holds. Next is the group's commit, or zero.
	First int64 `json:"first"`
	Next  int64 `json:"next"`
	End   int64 `json:"end"`
}

// Waiting counts the messages that are still to be consumed.
func (p Partition) Waiting() int64 { return p.End - p.resumeAt() }

// HasGap reports whether messages were dropped unread, or the topic is no longer the one that was being read.
func (p Partition) HasGap() bool { return p.Next < p.First || p.Next > p.End }

func (p Partition) resumeAt() int64 {
	if p.HasGap() {
		return p.First
	}
	return p.Next
}

// Status is the state of a queue.
type Status struct {
	// Jobs counts those that wait, and Oldest is when the first of them was made.
	Jobs        int64       `json:"jobs"`
	Oldest      time.Time   `json:"oldest,omitzero"`
	DeadLetters int64       `json:"dead_letters"`
	Partitions  []Partition `json:"partitions"`
}

// Status reads the backlog. It changes nothing.
func (q *Queue) Status(ctx context.Context) (status Status, err error) {
	if status.Partitions, err = q.offsets(ctx, q.Topic()); err != nil {
		return status, err
	}
	for _, p := range status.Partitions {
		if status.Jobs += p.Waiting(); p.Waiting() == 0 {
			continue
		}
		records, err := q.fetch(ctx, q.Topic(), p.ID, p.resumeAt(), 1)
		if err != nil {
			return status, err
		}
		if len(records) > 0 && (status.Oldest.IsZero() || records[0].Time.Before(status.Oldest)) {
			status.Oldest = records[0].Time
		}
	}
	dead, err := q.offsets(ctx, q.DeadTopic())
	for _, p := range dead {
		status.DeadLetters += p.Waiting()
	}
	return status, err
}

// offsets returns a topic's partitions in order, with the commits of the group of the same name.
func (q *Queue) offsets(ctx context.Context, topic string) ([]Partition, error) {
	all, err := q.partitions(ctx)
	if err != nil || len(all[topic]) == 0 {
		return nil, err
	}
	// The commits come first: read after the ends, they could be past them.
	commits, err := q.client.OffsetFetch(ctx, &kafka.OffsetFetchRequest{GroupID: topic, Topics: map[string][]int{topic: all[topic]}})
	if err == nil && !errors.Is(commits.Error, kafka.GroupIdNotFound) {
		err = commits.Error
	}
	if err != nil {
		return nil, q.explain(err)
	}
	partitions, err := q.bounds(ctx, topic, all[topic]...)
	for _, commit := range commits.Topics[topic] {
		if commit.Error != nil && !errors.Is(commit.Error, kafka.GroupIdNotFound) {
			return nil, q.explain(commit.Error)
		}
		if i := slices.IndexFunc(partitions, func(p Partition) bool { return p.ID == commit.Partition }); i >= 0 {
			partitions[i].Next = max(commit.CommittedOffset, 0)
		}
	}
	return partitions, err
}

func (q *Queue) bounds(ctx context.Context, topic string, ids ...int) ([]Partition, error) {
	var requests []kafka.OffsetRequest
	for _, id := range ids {
		requests = append(requests, kafka.FirstOffsetOf(id), kafka.LastOffsetOf(id))
	}
	response, err := q.client.ListOffsets(ctx, &kafka.ListOffsetsRequest{Topics: map[string][]kafka.OffsetRequest{topic: requests}})
	if err != nil {
		return nil, q.explain(err)
	}
	var partitions []Partition
	for _, p := range response.Topics[topic] {
		if p.Error != nil {
			return nil, q.explain(p.Error)
		}
		partitions = append(partitions, Partition{ID: p.Partition, First: p.FirstOffset, End: p.LastOffset})
	}
	if len(partitions) != len(ids) {
		return nil, q.explain(kafka.UnknownTopicOrPartition)
	}
	slices.SortFunc(partitions, func(a, b Partition) int { return a.ID - b.ID })
	return partitions, nil
}

// fetchBytes bounds what is read at once from each partition.
const fetchBytes = 1 << 20

// fetch waits briefly for messages from offset on. Unlike kafka.Reader, it never skips a gap.
func (q *Queue) fetch(ctx context.Context, topic string, partition int, offset, maxBytes int64) ([]kafka.Message, error) {
	response, err := q.client.Fetch(ctx, &kafka.FetchRequest{
		Topic: topic, Partition: partition, Offset: offset, MinBytes: 1, MaxBytes: maxBytes, MaxWait: time.Second,
	})
	if err == nil {
		err = response.Error
	}
	var messages []kafka.Message
	for err == nil {
		var record *kafka.Record
		if record, err = response.Records.ReadRecord(); err != nil {
			break
		}
		message := kafka.Message{Topic: topic, Partition: partition, Offset: record.Offset, Time: record.Time}
		// The first batch may start before the offset.
		if message.Value, err = kafka.ReadAll(record.Value); err == nil && record.Offset >= offset {
			messages = append(messages, message)
		}
	}
	if response != nil && response.Error == nil && errors.Is(err, io.EOF) {
		return messages, nil
	}
	return nil, q.explain(err)
}
