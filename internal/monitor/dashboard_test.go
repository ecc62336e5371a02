package monitor

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/google/shlex"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/internal/audit"
)

func TestTheStuckListEmptiesAtOnceAfterARepair(t *testing.T) {
	m := newMonitor(t, 1, "users")
	findStuck(t, m, 1, maxStuckKeys+1)
	assert.Equal(t, "The audit found at least 1,000 stuck keys", m.dashboard().Headline)
	seen := map[audit.Target]bool{}
	revisit := func(verdict audit.Verdict) {
		require.NoError(t, m.patrol.revisitStuck(t.Context(), func(_ context.Context, targets []audit.Target) (findings []audit.Finding, _ error) {
			for _, target := range targets {
				findings, seen[target] = append(findings, audit.Finding{Target: target, Verdict: verdict}), true
			}
			return findings, nil
		}, 5))
	}
	for range 40 {
		revisit(audit.Mismatch)
	}
	assert.Len(t, seen, 200, "keys that are still stuck take turns, at the set pace")
	revisit(audit.Absent)
	assert.Equal(t, "The pipeline is healthy", m.dashboard().Headline)
}

func TestANoticesCommandCanBePasted(t *testing.T) {
	m := newMonitor(t, 1, "users")
	m.current.Load().config.Path = "/etc/ann's $files/cachecanal.yaml"
	findStuck(t, m, 1, 1)
	_, line, _ := strings.Cut(m.dashboard().Notices[0].Lines[0], " with ")
	words, err := shlex.Split(line)
	require.NoError(t, err)
	assert.Equal(t, []string{"cachecanal", "report", "--repair", "-c", "/etc/ann's $files/cachecanal.yaml"}, words)
}

func TestFiguresThatAreNotKnownSaySo(t *testing.T) {
	m := newMonitor(t, 1, "users")
	assert.Equal(t, "not known", m.dashboard().Charts[0].Figure, "the lag, before the first catch-up")

	m.Observe(changed(0, 1, 1))
	m.latency.completeAsOf, m.patrol.worked = time.Now().Add(-time.Minute), time.Now().Add(-time.Minute)
	m.kafka.Jobs, m.kafka.err = 7, errors.New("no broker answers")
	d := m.dashboard()
	assert.Equal(t, "not known", d.Charts[1].Figure, "the stale window, while the binlog is not being read")
	assert.Equal(t, "0 keys", d.Charts[2].Figure)
	assert.Contains(t, d.Notices[0].Lines[0], "Kafka last held 7 jobs")
	assert.GreaterOrEqual(t, d.AuditIdle, time.Minute)
}
