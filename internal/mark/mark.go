// Package mark defines what daemons keep in Redis: on each master, how far its keys have been invalidated.
package mark

import (
	"encoding/json"
	"time"
)

// Prefix starts each of cachecanal's own keys. No sweep or audit takes those.
const Prefix = "cachecanal:"

// Version is that of the Mark format. A reader ignores a mark of any other.
const Version = 1

// AbandonedAfter is when the mark of a daemon that has gone stops counting, and is removed.
const AbandonedAfter = 7 * 24 * time.Hour

// Key names the hash that holds a pipeline's marks, as JSON, in a field for each daemon. In a cluster, tag is the
// smallest number that puts the key on the master; elsewhere it is zero.
func Key(pipeline, tag string) string { return Prefix + "mark:{" + tag + "}:" + pipeline }

// Mark is one daemon's record on one master. It is written after the deletes that it covers, so a snapshot or a
// replica that has it has those too. Its times are Unix milliseconds by that master's own clock.
type Mark struct {
	Version   int   `json:"version"`
	WrittenAt int64 `json:"written_at"`
	// Master is the identity of the master whose clock gave the times.
	Master string `json:"master"`
	// Source, once the daemon has reached its database, tells that from any other.
	Source *Source `json:"source,omitempty"`
	// Serial grows whenever there is more for a cache to forget. A mark that has one holds only beside its [Stamp].
	Serial int64 `json:"serial,omitempty"`

	// Position, if there is one, is the place in the log before which every delete and sweep has been done.
	Position json.RawMessage `json:"position,omitempty"`
	// Era changes with each sweep that reading the log again would not repeat.
	Era string `json:"era"`

	// Covers has the prefix of every key and tag template, as [EncodePrefix] gives it here and in Behind. The mark says nothing of other keys.
	Covers []string `json:"covers"`
	// Forms, once the daemon has read its tables, narrows that to the very keys and tags that its rules name. See [Pack].
	Forms []byte `json:"forms,omitempty"`
	// FreshAsOf is a time such that every change that was visible then has had its keys deleted, or zero.
	FreshAsOf int64 `json:"fresh_as_of"`
	// Behind has an earlier time, or zero, for the key prefixes that wait for a sweep.
	Behind map[string]int64 `json:"behind,omitempty"`
}

// Source says which database a daemon follows.
type Source struct {
	// Addr is as the daemon's configuration has it, with the daemon's machine if it is a local one.
	Addr string `json:"addr"`
	// Family has hashed names, by which canal.Related knows a server's replicas and its cluster.
	Family []string `json:"family"`
	// Current is false while the server does not answer, and Family is the last that it gave.
	Current bool `json:"current"`
	// Schemas has, by the schema of their rule's table, indexes into the mark's Covers.
	Schemas map[string][]int `json:"schemas"`
	// Twins are the IDs of the other daemons that are known to have followed this database.
	Twins []string `json:"twins,omitempty"`
}
