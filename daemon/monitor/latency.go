package monitor

import (
	"time"

	"github.com/cachecanal/cachecanal/invalidator"
)

var latencyBounds = [...]time.Duration{
	500 * time.Microsecond, time.Millisecond, 2500 * time.Microsecond, 5 * time.Millisecond, 10 * time.Millisecond,
	25 * time.Millisecond, 50 * time.Millisecond, 100 * time.Millisecond, 250 * time.Millisecond, 500 * time.Millisecond,
	time.Second, 2500 * time.Millisecond, 5 * time.Second, 10 * time.Second, 30 * time.Second, time.Minute, 5 * time.Minute, time.Hour,
}

// histogram is counted here, under a lock that is held anyway, and handed to Prometheus whole. Its own would cost
// several atomic operations for each transaction.
type histogram struct {
	// buckets has one more for what is past the last bound.
	buckets [len(latencyBounds) + 1]uint64
	sum     float64
}

// latency measures the time from a commit to its delete.
type latency struct {
	histogram
	// bucket is the last one used, and most likely the next.
	bucket int
	// worst is the longest since the last sample.
	worst time.Duration
	// completeAsOf is the latest time before which every commit has been seen.
	completeAsOf time.Time
	// failed has the transactions whose deletes are being retried, and lastRetry is when some last succeeded.
	failed    []failedBatch
	lastRetry time.Time
}

type failedBatch struct {
	committed, failedAt time.Time
	transactions        int
}

const maxFailedBatches = 4096

func (l *latency) advance(completeAsOf time.Time) {
	if completeAsOf.After(l.completeAsOf) {
		l.completeAsOf = completeAsOf
	}
}

func (l *latency) count(took time.Duration, transactions int) {
	for l.bucket > 0 && took <= latencyBounds[l.bucket-1] {
		l.bucket--
	}
	for l.bucket < len(latencyBounds) && took > latencyBounds[l.bucket] {
		l.bucket++
	}
	l.buckets[l.bucket] += uint64(transactions)
	l.sum, l.worst = l.sum+float64(took)*float64(transactions)*1e-9, max(l.worst, took)
}

// add takes each commit's time from the server, whose clock may be off, and keeps it within what this machine knows:
// after the stream was last complete, and before the batch arrived.
func (l *latency) add(batch invalidator.Event, now time.Time) {
	wall, least, most := now.UnixNano(), time.Duration(0), time.Duration(1<<62)
	if !batch.ReadAt.IsZero() {
		least = now.Sub(batch.ReadAt)
	}
	if !l.completeAsOf.IsZero() {
		most = now.Sub(l.completeAsOf)
	}
	for i := range batch.Transactions {
		committed := batch.Transactions[i].Committed
		took := time.Duration(wall - committed.UnixNano())
		if committed.Nanosecond() == 0 { // MariaDB gives only the second, and its end is the better guess.
			took -= time.Second
		}
		took = max(min(took, most), least)
		if len(batch.Failed) > 0 {
			l.addFailed(failedBatch{now.Add(-took), now, len(batch.Transactions)})
			return
		}
		l.count(took, 1)
	}
}

func (l *latency) addFailed(batch failedBatch) {
	if n := len(l.failed); n > 0 && (n == maxFailedBatches || batch.committed.Sub(l.failed[n-1].committed) < 100*time.Millisecond) {
		l.failed[n-1].transactions, l.failed[n-1].failedAt = l.failed[n-1].transactions+batch.transactions, batch.failedAt
		return
	}
	l.failed = append(l.failed, batch)
}

// settle counts the deletes that failed before a time at which no retry was left.
func (l *latency) settle(drainedAt time.Time) {
	// A failure is observed a moment before the backlog has it.
	for len(l.failed) > 0 && l.failed[0].failedAt.Before(drainedAt.Add(-samplePeriod/2)) {
		done := l.lastRetry
		if done.Before(l.failed[0].failedAt) { // Another process has done it.
			done = drainedAt
		}
		l.count(done.Sub(l.failed[0].committed), l.failed[0].transactions)
		l.failed = l.failed[1:]
	}
}

// quantile returns the bound of the bucket that has the quantile, or zero if there is none.
func (h histogram) quantile(q float64) time.Duration {
	var total, seen uint64
	for _, n := range h.buckets {
		total += n
	}
	for i, bound := range latencyBounds {
		seen += h.buckets[i]
		if total > 0 && float64(seen) >= q*float64(total) {
			return bound
		}
	}
	return 0
}
