package servers

import "fmt"

// ReplicateFrom makes the server a replica of source, from the start of its log.
func (d *Database) ReplicateFrom(source *Database) error {
	statement := "CHANGE REPLICATION SOURCE TO SOURCE_HOST='%s', SOURCE_PORT=%s, SOURCE_USER='root', GET_SOURCE_PUBLIC_KEY=1"
	if d.Flavor == MariaDB {
		statement = "CHANGE MASTER TO MASTER_HOST='%s', MASTER_PORT=%s, MASTER_USER='root', MASTER_USE_GTID=slave_pos"
	}
	_, err := d.Root.Exec(fmt.Sprintf(statement, Host, Port(source.Addr)) + "; START REPLICA")
	return err
}
