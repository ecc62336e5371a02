// Package live replays the simulator's schedules against real MySQL and Redis.
package live

import (
	"cmp"
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/cachecanal/cachecanal/simulator"
	"github.com/cachecanal/cachecanal/strategies"
)

// cleanUpTime bounds the clean-up, which goes ahead after an interrupt.
const cleanUpTime = 10 * time.Second

// ReplayAll replays the example of each of the report's results, whose strategies are all.
func ReplayAll(
	ctx context.Context, mysqlServer Server, database string, redisServer Server,
	all []strategies.Strategy, report simulator.Report,
) (results []simulator.LiveResult, err error) {
	client, err := connectRedis(ctx, redisServer)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	db, err := connectMySQL(ctx, mysqlServer, database)
	if err != nil {
		return nil, err
	}
	defer db.Close()
	s, err := open(ctx, db, client)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, s.close()) }()
	for i, row := range report.Rows() {
		for _, simulated := range row {
			result, err := s.replay(ctx, all[i], report.Scenario(simulated), simulated)
			if err != nil {
				return nil, err
			}
			results = append(results, result)
		}
	}
	return results, nil
}

// scratch is a table and a key prefix, both with a random name.
type scratch struct {
	db    *sql.DB
	redis redis.Cmdable
	id    string
}

// open creates the scratch table in db's default database.
func open(ctx context.Context, db *sql.DB, client redis.Cmdable) (*scratch, error) {
	s := &scratch{db: db, redis: client, id: strings.ToLower(rand.Text()[:12])}
	_, err := db.ExecContext(ctx, "CREATE TABLE "+s.table()+" (id INT PRIMARY KEY, stock INT NOT NULL) ENGINE=InnoDB")
	if err != nil {
		return nil, fmt.Errorf("create a scratch table, which needs CREATE, DROP, SELECT, INSERT and UPDATE: %w", err)
	}
	return s, nil
}

func (s *scratch) table() string { return "cachecanal_sim_" + s.id }

func (s *scratch) close() error {
	ctx, cancel := context.WithTimeout(context.Background(), cleanUpTime)
	defer cancel()
	if _, err := s.db.ExecContext(ctx, "DROP TABLE "+s.table()); err != nil {
		return fmt.Errorf("the scratch table %s is left for you to drop: %w", s.table(), err)
	}
	return nil
}

// replay runs the result's example step by step, compares, and removes the keys that it made.
func (s *scratch) replay(
	ctx context.Context, strategy strategies.Strategy, scenario simulator.Scenario, simulated simulator.Result,
) (result simulator.LiveResult, err error) {
	store := &prefixedStore{
		Store: strategies.NewRedisStore(s.redis), prefix: "cachecanal:sim:" + s.id + ":", touched: map[string]bool{},
	}
	row := &row{db: s.db, table: s.table()}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpTime)
		defer cancel()
		row.rollBack()
		err = cmp.Or(err, store.clear(ctx))
	}()
	if err := row.reset(ctx); err != nil {
		return result, err
	}
	servers := &simulator.Servers{Store: store, Database: row}
	history, err := simulator.Replay(ctx, strategy, scenario, simulated.Example.Schedule, servers)
	// A schedule that cannot go on has met a reply other than the simulated one, and the comparison shows which.
	if err != nil && !errors.As(err, new(simulator.ScheduleError)) {
		return result, fmt.Errorf("replay %s in %s: %w", strategy.Name, scenario.Name, err)
	}
	return simulator.Compare(simulated, history), nil
}
