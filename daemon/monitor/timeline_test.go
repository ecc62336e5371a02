package monitor

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/retry"
)

func TestKafkasFiguresAreZeroOnlyWhenThatWasRead(t *testing.T) {
	m := newMonitor(t, 1, "users")
	registry := prometheus.NewRegistry()
	registry.MustRegister(prometheus.CollectorFunc(func(metrics chan<- prometheus.Metric) { exporter(metrics).kafka(m.kafka) }))
	expect := func(headline string, want map[string]float64) {
		t.Helper()
		families, err := registry.Gather()
		require.NoError(t, err)
		got := map[string]float64{}
		for _, family := range families {
			got[strings.TrimPrefix(family.GetName(), "cachecanal_")] = family.GetMetric()[0].GetGauge().GetValue()
		}
		require.Equal(t, want, got)
		require.Equal(t, headline, m.dashboard().Headline)
	}
	const up, jobs, age, dead = "kafka_up", "retry_backlog_jobs", "retry_oldest_job_age_seconds", "retry_dead_letters"
	down, refused, partitions := errors.New("down"), errors.New("refused; fix: allow Read"), make([]retry.Partition, 1)

	m.kafka.update(retry.Status{}, nil)
	expect("The pipeline is healthy", map[string]float64{up: 1, jobs: 0, age: 0, dead: 0})
	m.kafka.update(retry.Status{Problem: refused.Error()}, nil)
	expect("The retry consumer cannot work", map[string]float64{up: 1, jobs: 0, age: 0, dead: 0})
	m.kafka.update(retry.Status{}, down)
	expect("Kafka is not available", map[string]float64{up: 0})

	m.kafka.update(retry.Status{Jobs: 3, Partitions: partitions, Problem: refused.Error()}, refused)
	expect("Retries are stuck", map[string]float64{up: 0, jobs: 3})
	require.Len(t, m.dashboard().Notices, 1)
	require.Equal(t, refused.Error(), m.dashboard().Notices[0].Lines[1])

	// A job from the future has an age of exactly zero.
	m.kafka.update(retry.Status{Jobs: 2, Oldest: time.Now().Add(time.Hour), DeadLetters: 1, Partitions: partitions}, nil)
	m.kafka.update(retry.Status{}, down)
	expect("Retries are waiting", map[string]float64{up: 0, jobs: 2, age: 0, dead: 1})
}
