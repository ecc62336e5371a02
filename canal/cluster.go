package canal

import (
	"context"
	"errors"
	"fmt"
	"strings"
)

// A node of a Galera cluster or a replication group applies the others' commits later than they become visible
// there, and keeps answering once it has been cut off from them.

// checkMembership returns an error unless the node is in the part of its cluster that can commit. It does not wait,
// and the node takes some seconds to notice that it is not.
func (c *conn) checkMembership(ctx context.Context) error {
	if c.galera != "" {
		status, err := c.pairs(ctx, "SHOW STATUS LIKE 'wsrep\\_ready'")
		if err != nil || status["wsrep_ready"] == "ON" {
			return err
		}
		return c.source.cutOff()
	}
	// This function refuses any other member and, unlike performance_schema, needs no grant.
	const errFunctionRefused = 1123
	_, err := c.rows(ctx, "SELECT group_replication_get_write_concurrency()")
	if errorNumber(err) == errFunctionRefused {
		return fmt.Errorf("MySQL at %s is not an ONLINE member of a replication group that has its majority; "+
			"fix: STOP GROUP_REPLICATION; START GROUP_REPLICATION; -- on it, once it can reach the others; or use another member. "+
			"If it has left for good, unload its group_replication plugin", c.source.Addr())
	}
	return err
}

func (s *Source) cutOff() error {
	return s.unreachable(errors.New("this Galera node is not in its cluster's primary component; " +
		"fix: let it rejoin, or use a node whose wsrep_ready is ON"))
}

// isCutOff reports whether a Galera node has refused a query for that reason. A proxy uses the number for others.
func isCutOff(err error) bool {
	const errUnknownCommand = 1047
	return errorNumber(err) == errUnknownCommand && strings.Contains(err.Error(), "WSREP")
}

// awaitCluster returns once the node has applied all that its cluster had committed when it was called.
func (c *conn) awaitCluster(ctx context.Context) error {
	if err := c.checkMembership(ctx); err != nil {
		return err
	}
	statements := []string{"SET wsrep_sync_wait = 1", "SELECT 1", "SET wsrep_sync_wait = 0"}
	if c.galera == "" {
		// Only a query of a table waits, for at most wait_timeout. Left to us, it would go on after we had hung up.
		statements = []string{
			"SET group_replication_consistency = 'BEFORE', wait_timeout = 5", "SELECT 1 FROM information_schema.ENGINES LIMIT 0",
			fmt.Sprintf("SET group_replication_consistency = 'EVENTUAL', wait_timeout = %.0f", idleLimit.Seconds()),
		}
	}
	var failure error
	for _, statement := range statements {
		if _, err := c.rows(ctx, statement); err != nil && failure == nil {
			failure = err
		}
	}
	if failure != nil {
		return c.behindCluster()
	}
	// A member that has left its group by now did not wait.
	return c.checkMembership(ctx)
}

func (c *conn) behindCluster() error {
	return fmt.Errorf("the node at %s is behind its cluster, or cut off from it; fix: let it catch up, or use another node", c.source.Addr())
}

// hasLocalGTIDs is true even under wsrep_gtid_mode: a cluster that is bootstrapped from a node which had fallen behind
// gives out the same GTIDs again.
func (c *conn) hasLocalGTIDs() bool { return c.mariaDB && c.galera != "" }
