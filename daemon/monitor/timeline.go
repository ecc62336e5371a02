package monitor

import (
	"context"
	"time"

	"github.com/cachecanal/cachecanal/internal/pause"
	"github.com/cachecanal/cachecanal/report/audit"
	"github.com/cachecanal/cachecanal/retry"
)

const (
	samplePeriod = time.Second
	keptSamples  = 900
	kafkaPeriod  = 2 * time.Second
)

// timeline is the recent past.
type timeline struct {
	samples     []sample
	passes      []*sweepPass
	sweptInPass int64
}

// sample is one second. Its counts are since the start.
type sample struct {
	at time.Time
	// window is the longest that a key stayed after its commit, or has by now.
	lag, window   time.Duration
	waiting, jobs int64
	keys          int64
	latency       histogram
	audit         audit.Tally
}

// kafkaState has the figures that were last read.
type kafkaState struct {
	retry.Status
	// up is set if the last try read them all, and counted if it read at least Jobs.
	up, counted bool
	err         error
}

func (k *kafkaState) update(status retry.Status, err error) {
	k.up, k.counted, k.err = err == nil, err == nil || len(status.Partitions) > 0, err
	switch {
	case k.up:
		k.Status = status
	case k.counted:
		status.DeadLetters = k.DeadLetters
		k.Status = status
	default:
		k.Problem = ""
	}
}

func (m *Monitor) keepSampling(ctx context.Context) {
	for pause.For(ctx, samplePeriod) == nil {
		m.takeSample()
	}
}

func (m *Monitor) takeSample() {
	now, p := time.Now(), m.current.Load()
	status := p.status()
	m.mu.Lock()
	defer m.mu.Unlock()
	if status.WaitingKeys == 0 && !status.Queued {
		m.latency.settle(now)
	}
	s := sample{
		at: now, lag: m.lag(status), window: m.latency.worst, waiting: int64(status.WaitingKeys), jobs: m.kafka.Jobs,
		keys: m.byStage[stageFirst], latency: m.latency.histogram, audit: m.audited,
	}
	m.latency.worst = 0
	if len(m.latency.failed) > 0 {
		s.window = max(s.window, now.Sub(m.latency.failed[0].committed))
	}
	m.samples = keepLast(m.samples, s, keptSamples)
}

// watchKafka keeps a scrape from waiting for a broker.
func (m *Monitor) watchKafka(ctx context.Context) {
	for ctx.Err() == nil {
		status, err := m.queue.Status(ctx)
		m.mu.Lock()
		m.kafka.update(status, err)
		m.mu.Unlock()
		_ = pause.For(ctx, kafkaPeriod)
	}
}

func (k kafkaState) oldestAge() time.Duration {
	if k.Oldest.IsZero() {
		return 0
	}
	return max(time.Since(k.Oldest), 0)
}
