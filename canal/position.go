package canal

import (
	"cmp"
	"fmt"
	"strings"
)

// Point is a place in one server's binlog.
type Point struct {
	File   string `json:"file"`
	Offset uint64 `json:"offset"`
}

// Compare orders two points of one log.
func (p Point) Compare(q Point) int {
	// File numbers grow a seventh digit after 999999.
	return cmp.Or(cmp.Compare(len(p.File), len(q.File)), strings.Compare(p.File, q.File), cmp.Compare(p.Offset, q.Offset))
}

func (p Point) String() string { return fmt.Sprintf("%s:%d", p.File, p.Offset) }

// Progress is how far a log has been read, by place and by GTID.
type Progress struct {
	Point
	// Server names the log, after the server on which it was first read. It stays when that server moves.
	Server string `json:"server"`
	// GTIDs is empty on MySQL without GTIDs.
	GTIDs string `json:"gtids,omitempty"`

	// readFrom is set in a batch's Through.
	readFrom node
}

// Position is a place between two transactions, with the evidence that tells this log from another in which the
// same file and offset happen to exist.
type Position struct {
	Progress
	// FileCreated is the Unix time in the file's first event. Zero is not known yet.
	FileCreated uint32 `json:"file_created"`
	// Anchor is where reading starts again, so as to pass the event that ends at Offset.
	Anchor uint32 `json:"anchor"`
	// Checksum is that event's. Zero is not known yet.
	Checksum uint32 `json:"checksum"`
	// PastCheckpoints is set if the rest of the file has none of MariaDB's checkpoint events.
	PastCheckpoints bool `json:"past_checkpoints,omitempty"`
	// LocalGTIDs is set on a node of a MariaDB Galera cluster. Another node may give the same GTIDs to other transactions.
	LocalGTIDs bool `json:"local_gtids,omitempty"`
	// Replicated is of the latest transaction that came from another server, in this file or an earlier one.
	Replicated provenance `json:"replicated,omitzero"`
}

// State is all that a stream needs in order to resume. It is never modified, and can be stored as JSON.
type State struct {
	Position Position `json:"position"`
	// Catalog has the tables as they were at Position.
	Catalog *Catalog `json:"catalog,omitempty"`
	// Prepared holds the XA transactions that wait for their commit, by XID.
	Prepared map[string]*prepared `json:"prepared,omitempty"`
}

// IsZero reports whether there is nothing to resume from.
func (s State) IsZero() bool { return s.Position.File == "" }

// Rewind returns a state from which the log is read again from an earlier position. It has no prepared XA
// transactions: an XID may have stood for other rows back then.
func (s State) Rewind(to Position) State {
	if s.Catalog == nil {
		return State{Position: to}
	}
	catalog := *s.Catalog
	catalog.Tables = make(map[string]*Table, len(s.Catalog.Tables))
	for key, table := range s.Catalog.Tables {
		ahead := *table
		ahead.Ahead, ahead.Signature = true, 0
		catalog.Tables[key] = &ahead
	}
	return State{Position: to, Catalog: &catalog}
}
