package simulator

import (
	"errors"
	"fmt"
	"slices"
	"time"
)

// Scenario is a small cast around one row and its one key. Writers set the stock from 100 to 99, 98 and so on.
// Everyone runs in a process of their own, may start at any time and, unless told otherwise, may stall for any time.
type Scenario struct {
	Name string `json:"name"`
	// Story says in a sentence what happens.
	Story string `json:"story"`
	// Group heads the scenario's part of the matrix.
	Group string `json:"group"`

	Writers int `json:"writers"`
	Readers int `json:"readers"`
	// Warm starts with the row cached.
	Warm bool `json:"warm"`
	// SlowReaders may stall. Otherwise a read, once begun, ends before any delay does.
	SlowReaders bool `json:"slow_readers"`
	// ReadAfterWrite starts the readers once every Write has returned.
	ReadAfterWrite bool `json:"read_after_write"`
	// Fault happens once in a schedule, or not at all. Only writers crash.
	Fault Fault `json:"fault,omitempty"`
	// ReadFrom is where loaders read.
	ReadFrom Source `json:"-"`
	// EarlyEvent sends a transaction to the daemon before its commit is visible.
	EarlyEvent bool `json:"early_event"`
	// DaemonWaits turns on the daemon's barrier and its `replicas`.
	DaemonWaits bool `json:"daemon_waits"`
	// DaemonDown stops the daemon at the start, for good.
	DaemonDown bool `json:"daemon_down"`
	// Bounded sets a MaxStaleness of five seconds, under a strategy that can have one.
	Bounded bool `json:"bounded"`
	// Tagged reads the key under a tag, and has writers and the daemon invalidate that. Redis may evict the tag once.
	Tagged bool `json:"-"`
}

const (
	// InitialStock is the row before any write.
	InitialStock = 100
	stockKey     = "stock"
	stockTag     = "tag"
	maxStaleness = 5 * time.Second
)

// Assumptions are what every exhaustive verdict takes for granted.
var Assumptions = []string{
	"The strategies and the daemon's core are the code that ships. Redis, the database and its binlog are models.",
	"Each operation is atomic, and at most one fault happens in a schedule.",
	"The daemon runs beside binlog and lease only. It deletes after each commit, retries, and has a second_delete of 1s.",
	"Redis forgets nothing, and a value's TTL does not end within a scenario.",
}

// Scenarios returns the built-in scenarios, in the matrix's order.
func Scenarios() []Scenario {
	const races, faults, sources = "Races and crashes", "Windows, faults and load", "Old rows from the database"
	const down = "The daemon is down"
	return []Scenario{
		{
			Name: "two-writers", Group: races, Writers: 2, Warm: true,
			Story: "Two writers update the same row at once. Nobody reads.",
		},
		{
			Name: "slow-reader", Group: races, Writers: 1, Readers: 1, SlowReaders: true,
			Story: "A cold cache, one writer, and a reader that may stall for any time.",
		},
		{
			Name: "reader-during-write", Group: races, Writers: 1, Readers: 1,
			Story: "A cold cache, one writer, and a reader that is quicker than any delayed delete.",
		},
		{
			Name: "writer-crash", Group: races, Writers: 1, Warm: true, Fault: Crash,
			Story: "A warm cache, and a writer that may die between any two steps. Nobody reads.",
		},
		{
			Name: "crash-with-reader", Group: races, Writers: 1, Readers: 1, Fault: Crash,
			Story: "A cold cache, a quick reader, and a writer that may die between any two steps.",
		},
		{
			Name: "warm-reader", Group: faults, Writers: 1, Readers: 1, Warm: true,
			Story: "A warm cache, one writer and a quick reader, who may fall between the commit and its delete.",
		},
		{
			Name: "cache-write-fails", Group: faults, Writers: 1, Readers: 1, Warm: true, ReadAfterWrite: true, Fault: Drop,
			Story: "A warm cache, a write, then a read. Any one write to Redis may never arrive.",
		},
		{
			Name: "lost-reply", Group: faults, Writers: 1, Readers: 1, Warm: true, ReadAfterWrite: true, Fault: LoseReply,
			Story: "A warm cache, a write, then a read. Any one write or commit may happen and yet report failure.",
		},
		{
			Name: "stampede", Group: faults, Readers: 3,
			Story: "Three processes miss the same key at once. How many of them load it?",
		},
		{
			Name: "replica-lag", Group: sources, Writers: 1, Readers: 1, ReadFrom: Replica,
			Story: "A quick reader loads from a replica that may lag for any time. The daemon does not know of it.",
		},
		{
			Name: "replica-lag-watched", Group: sources, Writers: 1, Readers: 1, ReadFrom: Replica, DaemonWaits: true,
			Story: "As replica-lag, with that replica in the daemon's replicas: it deletes again once it caught up.",
		},
		{
			Name: "early-event", Group: sources, Writers: 1, Readers: 1, Fault: Crash, EarlyEvent: true,
			Story: "The binlog event outruns the commit, the daemon has no barrier, and the writer may die.",
		},
		{
			Name: "early-event-barrier", Group: sources, Writers: 1, Readers: 1, Fault: Crash, EarlyEvent: true,
			DaemonWaits: true,
			Story:       "As early-event, with the daemon's barrier: it deletes only once the commit is visible.",
		},
		{
			Name: "old-transaction", Group: sources, Writers: 1, Readers: 1, SlowReaders: true, ReadFrom: Snapshot,
			Story: "The loader runs inside a transaction that may have begun before the write.",
		},
		{
			Name: "daemon-down", Group: down, Writers: 1, Readers: 1, Warm: true, Fault: Crash, DaemonDown: true,
			Story: "The daemon is down, the cache is warm, and the writer may die.",
		},
		{
			Name: "daemon-down-bounded", Group: down, Writers: 1, Readers: 1, Warm: true, Fault: Crash, DaemonDown: true,
			Bounded: true,
			Story:   "As daemon-down, with a MaxStaleness of 5s under lease, the one strategy that can have it.",
		},
	}
}

// CountsLoads reports whether the scenario's question is how often the row is loaded. It has no write to go stale.
func (s Scenario) CountsLoads() bool { return s.Writers == 0 }

func (s Scenario) validate() error {
	const most = 9
	switch {
	case s.Writers < 0 || s.Readers < 0 || s.Writers+s.Readers == 0 || s.Writers+s.Readers > most:
		return fmt.Errorf("give from 1 to %d writers and readers in all", most)
	case !slices.Contains([]Fault{NoFault, Crash, Drop, LoseReply}, s.Fault):
		return fmt.Errorf("the fault %q is unknown: give Crash, Drop or LoseReply", s.Fault)
	case s.ReadFrom < Primary || s.ReadFrom > Snapshot:
		return errors.New("ReadFrom is unknown: give Primary, Replica or Snapshot")
	case s.EarlyEvent && s.Writers > 1:
		return errors.New("EarlyEvent takes one writer")
	case s.Bounded && !s.DaemonDown:
		return errors.New("a Bounded scenario needs DaemonDown, since a daemon that is up writes no marks here")
	case s.Tagged && s.Warm:
		return errors.New("a Tagged scenario starts cold: turn off Warm")
	case s.ReadFrom == Snapshot && s.Readers > 1:
		return errors.New("reading from a Snapshot takes one reader")
	}
	return nil
}
