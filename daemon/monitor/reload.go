package monitor

import "time"

// reload is how the last reload went.
type reload struct {
	// checkingSince is zero unless a reload is being checked.
	checkingSince time.Time
	ended         time.Time
	// err is why the old rules were kept.
	err error
	// needRestart names the fields outside the rules that differ from those in use.
	needRestart []string
}

// BeginReload notes that the file is being read and checked.
func (m *Monitor) BeginReload() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.reload.checkingSince = time.Now()
}

// EndReload notes what the reload left unapplied: the fields that need a restart and, with an error, the rules.
func (m *Monitor) EndReload(needRestart []string, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.reload = reload{ended: time.Now(), err: err, needRestart: needRestart}
}
