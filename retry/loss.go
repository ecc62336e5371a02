package retry

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/segmentio/kafka-go"
)

// A topic that is deleted, or a broker that comes back empty, takes the group's offsets with it, so a consumer sees
// no gap. Nor does it if a partition loses its log and keeps the commit, and new jobs fill it up to there. Only the
// publisher can tell. It then publishes a job with no keys, which asks for a sweep.

var errLogCut = errors.New("the retry topic lost the end of its log, so new jobs would be skipped until a consumer has asked Redis for a sweep")

// receipts records the jobs that this process has published and that may not be done.
type receipts struct {
	mu sync.Mutex
	// offsets is by partition.
	offsets map[int]offsetRange
	// commits, unless nil, are the group's from before those jobs were published.
	commits map[int]commit
	lost    bool
	// onlyOwn is set once the caller waits for no stuck job but those in offsets.
	onlyOwn bool
	// senders has what [Queue.SendAs] was given.
	senders map[string]int64
}

// offsetRange ends at the offset after its last job.
type offsetRange struct{ first, end int64 }

// note records messages that Kafka has acknowledged.
func (r *receipts) note(messages []kafka.Message) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, message := range messages {
		own, known := r.offsets[message.Partition]
		if !known {
			own.first = message.Offset
		}
		r.lost = r.lost || message.Offset < own.end || message.Offset < r.commits[message.Partition].read()
		r.offsets[message.Partition] = offsetRange{min(own.first, message.Offset), message.Offset + 1}
	}
}

func (r *receipts) snapshot() (offsets map[int]offsetRange, onlyOwn bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return maps.Clone(r.offsets), r.onlyOwn
}

// settle compares an earlier snapshot with the partitions, and reports whether all its jobs are done.
func (r *receipts) settle(earlier map[int]offsetRange, onlyOwn bool, partitions []Partition) (drained bool) {
	ends := map[int]int64{}
	for _, p := range partitions {
		ends[p.ID] = p.End
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	// An earlier process left no receipts, but its jobs cannot be in a topic that never had any.
	r.lost = r.lost || !slices.ContainsFunc(partitions, func(p Partition) bool { return p.End > 0 })
	for id, own := range earlier {
		r.lost = r.lost || ends[id] < own.end
	}
	if r.lost || slices.ContainsFunc(partitions, func(p Partition) bool {
		own, published := earlier[p.ID]
		return p.read() != p.End || p.Stuck.Jobs > 0 && (!onlyOwn || published && own.first < p.Stuck.End)
	}) {
		return false
	}
	maps.DeleteFunc(r.offsets, func(id int, own offsetRange) bool { return own == earlier[id] })
	r.commits = nil
	return true
}

// takeLoss reports whether jobs were lost, and starts afresh if so.
func (r *receipts) takeLoss() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	lost := r.lost
	if lost {
		// The job that asks for the sweep stands for all earlier ones.
		r.lost = false
		clear(r.offsets)
	}
	return lost
}

// hasCommits is false while no job waits, since the group moves on meanwhile.
func (r *receipts) hasCommits() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.commits != nil && len(r.offsets) > 0
}

func (r *receipts) hasLoss() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.lost
}

func (r *receipts) restoreLoss() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.lost = true
}

// Backlog returns how many jobs wait, and whether every job that was published before the call is done, or has a
// sweep request in its place. It is for a caller that has published, in this process or an earlier one: if the jobs
// have vanished, it has a consumer ask for a sweep. The error says what holds jobs up, and can come with both figures.
func (q *Queue) Backlog(ctx context.Context) (jobs int64, drained bool, _ error) {
	earlier, onlyOwn := q.receipts.snapshot()
	partitions, err := q.offsets(ctx, q.Topic())
	if err != nil {
		return waiting(partitions), false, err
	}
	q.publishing.Lock()
	defer q.publishing.Unlock()
	drained = q.receipts.settle(earlier, onlyOwn, partitions)
	return waiting(partitions), drained, joinDistinct(q.announceLoss(ctx), q.holdUp(partitions))
}

// Forget says that the caller waits for none of the jobs that were published so far, since they are done or it has
// swept in their place. They are still retried, but if they are stuck, [Queue.Backlog] can be drained without them.
// Call it just before a Publish.
func (q *Queue) Forget() {
	q.publishing.Lock() // A consumer's write that is under way would keep the old commits in force.
	defer q.publishing.Unlock()
	q.receipts.mu.Lock()
	defer q.receipts.mu.Unlock()
	clear(q.receipts.offsets)
	q.receipts.onlyOwn = true
}

// writeJobs first learns the commits that the jobs must land past. A group that is refused keeps no job out of Kafka.
// It needs q.publishing.
func (q *Queue) writeJobs(ctx context.Context, jobs ...kafka.Message) error {
	if err := q.createTopics(ctx); err != nil {
		return err
	}
	if !q.receipts.hasCommits() {
		_, commits, err := q.groupCommits(ctx, q.Topic())
		if err != nil && !errors.Is(err, kafka.GroupAuthorizationFailed) {
			return err
		}
		q.receipts.mu.Lock()
		q.receipts.commits = commits
		q.receipts.mu.Unlock()
	}
	return q.write(ctx, jobs...)
}

// announceLoss needs q.publishing.
func (q *Queue) announceLoss(ctx context.Context) error {
	if !q.receipts.takeLoss() {
		return nil
	}
	err := q.writeJobs(ctx, q.message(nil, q.ownHeaders()))
	if err != nil {
		q.receipts.restoreLoss()
	}
	return err
}
