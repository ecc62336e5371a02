package canal

import (
	"context"
	"fmt"
	"slices"
	"time"
)

// Replica is a server that applies the source's log, and that the application reads from.
// It is for one goroutine at a time.
type Replica struct {
	source *Source
	conn   *conn
	// connectedAt is kept because the address may come to lead to another server, while the old one stays up.
	connectedAt time.Time
}

// Replica returns the replica at addr, which is reached with the source's account. It does not connect yet.
func (s *Source) Replica(addr string) *Replica {
	config := s.config
	config.Addr = addr
	return &Replica{source: &Source{config: config, log: s.log}}
}

// Close closes the connection, if there is one.
func (r *Replica) Close() {
	if r.conn != nil {
		r.conn.close()
		r.conn = nil
	}
}

// AwaitApplied returns once readers of the replica can see everything up to a point in the source's log. It gives
// up after about a second, or ten on a Galera node, with an error that says what is in the way.
func (r *Replica) AwaitApplied(ctx context.Context, through Progress) (err error) {
	if time.Since(r.connectedAt) > addressPeriod {
		r.Close()
	}
	if r.conn == nil {
		if r.conn, err = r.source.connect(ctx); err != nil {
			return err
		}
		r.connectedAt = time.Now()
	}
	if through.readFrom.galera != "" && through.readFrom.galera == r.conn.galera && through.readFrom.identity != r.conn.identity {
		// Galera nodes do not count each other's GTIDs. What is visible on one has been committed in the cluster.
		return r.conn.awaitCluster(ctx)
	}
	applied, err := r.conn.awaitApplied(ctx, through)
	if err != nil {
		r.Close()
		return r.source.unreachable(err)
	}
	if !applied {
		return fmt.Errorf("the replica %s has not applied %s", r.source.Addr(), through.Point)
	}
	return nil
}

func (c *conn) awaitApplied(ctx context.Context, through Progress) (bool, error) {
	switch {
	case through.readFrom.identity == c.identity, // It has been promoted.
		through.GTIDs == "" && c.mariaDB: // The log has no transaction yet.
		return true, nil
	case through.GTIDs == "":
		channel, err := c.channelFrom(ctx, through.readFrom.identity)
		if channel == nil {
			return false, err
		}
		// The answer is NULL while the applier is stopped, and -1 after the time-out.
		events, err := c.value(ctx, "SELECT SOURCE_POS_WAIT(?, ?, 1, ?)", through.File, through.Offset, channel.name)
		return events != "" && events != "-1", err
	case c.mariaDB:
		status, err := c.value(ctx, "SELECT MASTER_GTID_WAIT(?, 1)", through.GTIDs)
		return status == "0", err
	}
	status, err := c.value(ctx, "SELECT WAIT_FOR_EXECUTED_GTID_SET(?, 1)", through.GTIDs)
	return status == "0", err
}

// channelFrom returns the channel whose positions are in a MySQL server's log, or nil. One that has never been
// connected may be it.
func (c *conn) channelFrom(ctx context.Context, source identity) (*channel, error) {
	found, err := c.sources(ctx, true)
	for _, uuid := range []string{source.uuid(), ""} {
		if i := slices.IndexFunc(found.channels, func(ch channel) bool { return ch.sourceUUID == uuid }); i >= 0 {
			return &found.channels[i], nil
		}
	}
	return nil, err
}

// Check returns an error if the replica's progress cannot be compared with the source's.
func (r *Replica) Check(ctx context.Context, source *Source) error {
	from, err := withConn(ctx, source, func(c *conn) (identity, error) { return c.identity, nil })
	if err != nil {
		return err
	}
	problem, err := withConn(ctx, r.source, func(c *conn) (error, error) {
		mode, err := c.pairs(ctx, "SHOW GLOBAL VARIABLES LIKE 'gtid_mode'")
		if err != nil || c.mariaDB || mode["gtid_mode"] == "ON" {
			return nil, err
		}
		// Without GTIDs, positions mean the same only on a direct replica.
		channel, err := c.channelFrom(ctx, from)
		if isDenied(err) {
			return c.missingGrant("REPLICATION CLIENT ON *.*", "see what "+r.source.Addr()+" replicates from"), nil
		} else if err == nil && channel == nil {
			return fmt.Errorf("%s does not replicate straight from %s; fix: remove it from mysql.replicas, "+
				"or turn on GTIDs (gtid_mode=ON)", r.source.Addr(), source.Addr()), nil
		}
		return nil, err
	})
	if err != nil {
		return err
	}
	return problem
}
