package live

import (
	"context"
	"database/sql"
	"fmt"

	"github.com/cachecanal/cachecanal/simulator"
)

// row is the scenario's row in the scratch table. A second row stands in for the replica, since only then can the
// schedule say when it catches up. Transactions and snapshots are the server's own.
type row struct {
	db                *sql.DB
	table             string
	writing, snapshot *sql.Tx
}

const primaryID, replicaID = 1, 2

func (r *row) reset(ctx context.Context) error {
	_, err := r.db.ExecContext(ctx, fmt.Sprintf(
		"INSERT INTO %s VALUES (%d, %[4]d), (%[3]d, %[4]d) ON DUPLICATE KEY UPDATE stock = %[4]d",
		r.table, primaryID, replicaID, simulator.InitialStock))
	return err
}

func (r *row) Read(ctx context.Context, from simulator.Source) (stock int, err error) {
	query, id := r.db.QueryRowContext, primaryID
	switch from {
	case simulator.Replica:
		id = replicaID
	case simulator.Snapshot:
		query = r.snapshot.QueryRowContext
	}
	err = query(ctx, fmt.Sprintf("SELECT stock FROM %s WHERE id = %d", r.table, id)).Scan(&stock)
	return stock, err
}

func (r *row) Update(ctx context.Context, stock int) (err error) {
	if r.writing, err = r.db.BeginTx(ctx, nil); err == nil {
		_, err = r.writing.ExecContext(ctx, r.update(primaryID, stock))
	}
	return err
}

func (r *row) Commit(context.Context) error { return r.writing.Commit() }

func (r *row) CopyTo(ctx context.Context, to simulator.Source) (err error) {
	if to == simulator.Snapshot {
		if r.snapshot, err = r.db.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelRepeatableRead}); err == nil {
			_, err = r.Read(ctx, simulator.Snapshot) // InnoDB takes the snapshot at the first read.
		}
		return err
	}
	stock, err := r.Read(ctx, simulator.Primary)
	if err == nil {
		_, err = r.db.ExecContext(ctx, r.update(replicaID, stock))
	}
	return err
}

func (r *row) update(id, stock int) string {
	return fmt.Sprintf("UPDATE %s SET stock = %d WHERE id = %d", r.table, stock, id)
}

func (r *row) rollBack() {
	for _, tx := range []*sql.Tx{r.writing, r.snapshot} {
		if tx != nil {
			_ = tx.Rollback() // It may have been committed.
		}
	}
}
