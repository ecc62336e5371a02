package servers

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/google/uuid"
)

// Cluster is two nodes of a Galera cluster or a replication group. The first takes the writes.
type Cluster [2]*Database

// StartCluster starts Galera nodes for MariaDB, and members of a group for MySQL.
func StartCluster(parent string, flavor Flavor, options ...string) (cluster Cluster, err error) {
	if flavor == MariaDB {
		err = cluster.startGalera(parent, options)
	} else {
		err = cluster.startGroup(parent, options)
	}
	if err != nil {
		cluster.Close()
	}
	return cluster, err
}

// Close kills the nodes and removes their data.
func (c Cluster) Close() {
	for _, node := range c {
		if node != nil {
			node.Close()
		}
	}
}

// Leave takes the second node out of the cluster, and leaves it running. A Galera node loses its links without a
// word, and takes some seconds to notice. The first node goes on alone.
func (c Cluster) Leave() error {
	statement := "STOP GROUP_REPLICATION"
	if c[1].Flavor == MariaDB {
		statement = "SET GLOBAL wsrep_provider_options = 'gmcast.isolate=1'"
	}
	_, err := c[1].Root.Exec(statement)
	return err
}

// Join brings the second node back, and waits until it serves.
func (c Cluster) Join() error {
	statement := "START GROUP_REPLICATION"
	if c[1].Flavor == MariaDB {
		statement = "SET GLOBAL wsrep_provider_options = 'gmcast.isolate=0'"
	}
	if _, err := c[1].Root.Exec(statement); err != nil {
		return err
	}
	return c[1].awaitMembership()
}

func (d *Database) awaitMembership() error {
	query := "SELECT MEMBER_STATE FROM performance_schema.replication_group_members WHERE MEMBER_ID = @@server_uuid"
	if d.Flavor == MariaDB {
		query = "SELECT variable_value FROM information_schema.global_status WHERE variable_name = 'wsrep_local_state_comment'"
	}
	return Until(time.Minute, func() error {
		var state string
		if err := d.Root.QueryRow(query).Scan(&state); err != nil || state != "ONLINE" && state != "Synced" {
			return errors.Join(fmt.Errorf("the node at %s is %s", d.Addr, state), err)
		}
		return nil
	})
}

func (c *Cluster) startGroup(parent string, options []string) (err error) {
	name := uuid.NewString()
	for i := range c {
		if c[i], err = newDatabase(parent, MySQL, options); err != nil {
			return err
		}
		// With MySQL's own stack the members talk on their client ports, which are bound to the loopback address.
		c[i].Command = append(c[i].Command, "--gtid-mode=ON", "--enforce-gtid-consistency=ON", "--report-host="+Host,
			"--plugin-load-add=group_replication.so", "--group-replication-group-name="+name,
			"--group-replication-start-on-boot=OFF", "--group-replication-communication-stack=MYSQL",
			"--group-replication-local-address="+c[i].Addr, "--group-replication-group-seeds="+c[0].Addr,
			"--group-replication-recovery-get-public-key=ON")
		if err := c[i].Start(); err != nil {
			return err
		}
		if err := c[i].createAccount(); err != nil {
			return err
		}
		if _, err := c[i].Root.Exec("CHANGE REPLICATION SOURCE TO SOURCE_USER = 'root' FOR CHANNEL 'group_replication_recovery'"); err != nil {
			return err
		}
	}
	if _, err := c[0].Root.Exec("SET GLOBAL group_replication_bootstrap_group = ON; START GROUP_REPLICATION; " +
		"SET GLOBAL group_replication_bootstrap_group = OFF"); err != nil {
		return err
	}
	return c.Join()
}

// noStateTransfer stands in for Galera's scripts, which start an rsync daemon that cannot work as root. A node that
// has a copy of the data gets the rest from the others' caches.
const noStateTransfer = `#!/bin/sh
case "$*" in
*"--role joiner"*) printf 'ready nowhere\n00000000-0000-0000-0000-000000000001:0\n' ;;
*) echo "$*" | sed 's/.*--gtid \([^ ]*\).*/done \1/' ;;
esac
`

func (c *Cluster) startGalera(parent string, options []string) error {
	library, err := filepath.EvalSymlinks(filepath.Join(cacheDir(), "bin", "libgalera_smm.so"))
	if err != nil {
		return fmt.Errorf("galera %w", ErrNotInstalled)
	}
	if err := os.WriteFile(filepath.Join(parent, "wsrep_sst_empty"), []byte(noStateTransfer), 0o700); err != nil {
		return err
	}
	seeds := ""
	for i := range c {
		addr := FreeAddr()
		c[i], err = newDatabase(parent, MariaDB, slices.Concat([]string{
			"--log-slave-updates", "--innodb-autoinc-lock-mode=2", "--wsrep-on=ON", "--wsrep-provider=" + library,
			"--wsrep-cluster-address=gcomm://" + seeds, "--wsrep-node-address=" + addr, "--wsrep-sst-method=empty",
			// The first node has the majority on its own.
			fmt.Sprintf("--wsrep-provider-options=gmcast.listen_addr=tcp://%s;ist.recv_addr=%s;gcache.size=8M;pc.weight=%d", addr, FreeAddr(), 2-i),
		}, options))
		if err != nil {
			return err
		}
		c[i].Command = append(c[i].Command, "--wsrep-node-incoming-address="+c[i].Addr)
		c[i].Env, seeds = []string{"PATH=" + parent + ":" + os.Getenv("PATH")}, addr
	}
	if err := c.copyFirstNode(); err != nil {
		return err
	}
	for _, node := range c {
		if err := node.Start(); err != nil {
			return err
		}
		if err := node.awaitMembership(); err != nil {
			return err
		}
	}
	return nil
}

// copyFirstNode founds the cluster, and gives its data to the second node.
func (c *Cluster) copyFirstNode() error {
	if err := c[0].Start(); err != nil {
		return err
	}
	if err := c[0].awaitMembership(); err != nil {
		return err
	}
	if err := c[0].createAccount(); err != nil {
		return err
	}
	if status := c[0].Stop(); status != 0 {
		return fmt.Errorf("the first node stopped with status %d\n%s", status, c[0].Output())
	}
	if err := os.RemoveAll(c[1].dataDir()); err != nil {
		return err
	}
	return os.CopyFS(c[1].dataDir(), os.DirFS(c[0].dataDir()))
}
