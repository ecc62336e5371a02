package canal

import "github.com/go-mysql-org/go-mysql/replication"

// provenance says where and when a transaction was first run.
type provenance struct {
	ServerID uint32 `json:"server_id"`
	// Time is in Unix seconds, by that server's clock.
	Time uint32 `json:"time"`
	// Last is set until the server whose log is read commits a transaction of its own.
	Last bool `json:"last,omitempty"`
}

// origins is what a log shows of where its transactions come from.
type origins struct {
	// newest is of the latest transaction from another server.
	newest provenance
	// own and foreign grow with each transaction of the server itself, and of any other.
	own, foreign uint64
}

// note also takes the events before the expected position, which may be all that an idle replica has to show.
func (o *origins) note(header *replication.EventHeader, ownID uint32) {
	switch header.EventType {
	case replication.XID_EVENT, replication.TRANSACTION_PAYLOAD_EVENT, replication.QUERY_EVENT:
	default:
		return
	}
	if o.newest.Last = header.ServerID != ownID; !o.newest.Last {
		o.own++
		return
	}
	// Transactions commit in another order than they start.
	o.foreign++
	if header.ServerID != o.newest.ServerID || header.Timestamp > o.newest.Time {
		o.newest.ServerID, o.newest.Time = header.ServerID, header.Timestamp
	}
}
