package retry

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/segmentio/kafka-go"
)

// A topic that is deleted, or a broker that comes back empty, takes the group's offsets with it, so a consumer sees
// no gap. Only the publisher can tell. It then publishes a job with no keys, which asks for a sweep.

// receipts has, by partition, the offset after the last job that was published and may not be done.
type receipts struct {
	mu   sync.Mutex
	ends map[int]int64
	lost bool
}

// note records messages that Kafka has acknowledged.
func (r *receipts) note(messages []kafka.Message) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, message := range messages {
		r.lost = r.lost || message.Offset < r.ends[message.Partition]
		r.ends[message.Partition] = message.Offset + 1
	}
}

func (r *receipts) snapshot() map[int]int64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return maps.Clone(r.ends)
}

// settle compares earlier receipts with the partitions, and reports whether all those jobs are done.
func (r *receipts) settle(earlier map[int]int64, partitions []Partition) (drained bool) {
	ends := map[int]int64{}
	for _, p := range partitions {
		ends[p.ID] = p.End
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	// An earlier process left no receipts, but its jobs cannot be in a topic that never had any.
	r.lost = r.lost || !slices.ContainsFunc(partitions, func(p Partition) bool { return p.End > 0 })
	for id, end := range earlier {
		r.lost = r.lost || ends[id] < end
	}
	if r.lost || slices.ContainsFunc(partitions, func(p Partition) bool { return p.Next != p.End }) {
		return false
	}
	maps.DeleteFunc(r.ends, func(id int, end int64) bool { return end == earlier[id] })
	return true
}

// takeLoss reports whether jobs were lost, and starts afresh if so.
func (r *receipts) takeLoss() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	lost := r.lost
	if r.lost = false; lost {
		clear(r.ends)
	}
	return lost
}

func (r *receipts) restoreLoss() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.lost = true
}

// Backlog returns how many jobs wait, and whether every job that was published before the call is done. It is for a caller that has
// published, in this process or an earlier one: if the jobs have vanished, it has a consumer ask for a sweep.
func (q *Queue) Backlog(ctx context.Context) (jobs int64, drained bool, _ error) {
	earlier := q.receipts.snapshot()
	partitions, err := q.offsets(ctx, q.Topic())
	if err != nil {
		return 0, false, err
	}
	for _, p := range partitions {
		jobs += p.Waiting()
	}
	return jobs, q.receipts.settle(earlier, partitions), q.announceLoss(ctx)
}

func (q *Queue) announceLoss(ctx context.Context) error {
	if !q.receipts.takeLoss() {
		return nil
	}
	err := q.write(ctx, kafka.Message{Topic: q.Topic(), Value: Job{Pipeline: q.config.Pipeline, Created: time.Now()}.Encode()})
	if err != nil {
		q.receipts.restoreLoss()
	}
	return err
}
