package canal_test

import (
	"bytes"
	"context"
	"database/sql"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/internal/servers"
	"github.com/cachecanal/cachecanal/internal/servertest"
)

// sharedServer is started by the first test that needs it, and lent to one test at a time.
type sharedServer struct {
	sync.Mutex
	database *servers.Database
}

var (
	serversDir string
	shared     = map[servers.Flavor]*sharedServer{servers.MySQL: {}, servers.MariaDB: {}}
)

func TestMain(m *testing.M) {
	var err error
	if serversDir, err = os.MkdirTemp("", "cachecanal-canal"); err != nil {
		panic(err)
	}
	status := m.Run()
	for _, server := range shared {
		if server.database != nil {
			server.database.Close()
		}
	}
	_ = os.RemoveAll(serversDir)
	os.Exit(status)
}

// rig is a server with an empty database shop, a root session in it, and a source.
type rig struct {
	t       *testing.T
	server  *servers.Database
	mariaDB bool
	session *sql.Conn
	source  *canal.Source
}

// onEachServer runs a test on MySQL and on MariaDB. It must leave their global settings as they were.
func onEachServer(t *testing.T, test func(*rig)) {
	t.Parallel()
	for _, flavor := range servers.Flavors {
		t.Run(string(flavor), func(t *testing.T) {
			t.Parallel()
			server := shared[flavor]
			server.Lock()
			t.Cleanup(server.Unlock)
			if server.database == nil {
				// The barrier's tests turn GTIDs on and off, and MySQL 9.6 starts with them on.
				options := map[servers.Flavor][]string{servers.MySQL: {"--gtid-mode=OFF"}}
				database, err := servers.StartDatabase(serversDir, flavor, options[flavor]...)
				servertest.Started(t, err)
				server.database = database
			}
			test(newRig(t, server.database))
		})
	}
}

func newRig(t *testing.T, server *servers.Database) *rig {
	r := &rig{t: t, server: server, mariaDB: server.Flavor == servers.MariaDB}
	r.session = r.connect()
	r.exec("DROP DATABASE IF EXISTS shop; CREATE DATABASE shop; USE shop; SET time_zone = '+00:00'")
	var err error
	r.source, err = canal.Open(canal.Config{Addr: server.Addr, User: servers.User, Password: servers.Password, TimeZone: time.UTC})
	require.NoError(t, err)
	t.Cleanup(func() { _ = r.source.Close() })
	return r
}

// run runs a subtest with a rig of its own on the same server.
func (r *rig) run(name string, test func(*rig)) {
	r.t.Run(name, func(t *testing.T) { test(newRig(t, r.server)) })
}

func (r *rig) connect() *sql.Conn {
	pool, err := sql.Open("mysql", r.server.RootDSN(""))
	require.NoError(r.t, err)
	conn, err := pool.Conn(r.t.Context())
	require.NoError(r.t, err)
	r.t.Cleanup(func() {
		_ = conn.Close()
		_ = pool.Close()
	})
	return conn
}

func (r *rig) exec(statements string) {
	r.t.Helper()
	_, err := r.session.ExecContext(r.t.Context(), statements)
	require.NoError(r.t, err, "%.3000s", statements)
}

// setGlobal changes a setting until the test ends.
func (r *rig) setGlobal(name, value string) {
	r.exec(fmt.Sprintf("SET @was_%s = @@global.%[1]s; SET GLOBAL %[1]s = %s", name, value))
	r.t.Cleanup(func() {
		_, err := r.session.ExecContext(context.Background(), fmt.Sprintf("SET GLOBAL %s = @was_%[1]s", name))
		require.NoError(r.t, err)
	})
}

func (r *rig) query(statement string) (rows []canal.Row) {
	r.t.Helper()
	result, err := r.session.QueryContext(r.t.Context(), statement)
	require.NoError(r.t, err, statement)
	defer result.Close()
	names, err := result.Columns()
	require.NoError(r.t, err)
	for result.Next() {
		cells, pointers := make([]sql.NullString, len(names)), make([]any, len(names))
		for i := range cells {
			pointers[i] = &cells[i]
		}
		require.NoError(r.t, result.Scan(pointers...))
		row := make(canal.Row, len(cells))
		for i, cell := range cells {
			if row[i].State = canal.Null; cell.Valid {
				row[i] = canal.Value{State: canal.Known, Text: []byte(cell.String)}
			}
		}
		rows = append(rows, row)
	}
	require.NoError(r.t, result.Err())
	return rows
}

func (r *rig) column(statement string) (values []string) {
	r.t.Helper()
	for _, row := range r.query(statement) {
		values = append(values, string(row[0].Text))
	}
	return values
}

func (r *rig) logEnd() canal.Point {
	logs := r.query("SHOW BINARY LOGS")
	end := canal.Point{File: string(logs[len(logs)-1][0].Text)}
	_, err := fmt.Sscan(string(logs[len(logs)-1][1].Text), &end.Offset)
	require.NoError(r.t, err)
	return end
}

// has reports whether the server has a setting, and so the feature that came with it.
func (r *rig) has(variable string) bool {
	return len(r.query("SHOW VARIABLES LIKE '"+variable+"'")) > 0
}

func watch(table string, columns ...string) canal.Watch {
	pattern, err := canal.ParsePattern(table)
	if err != nil {
		panic(err)
	}
	return canal.Watch{Tables: pattern, Columns: columns}
}

// show writes a row as its values, with ? for an Unknown one.
func show(row canal.Row) string {
	texts := make([]string, len(row))
	for i, value := range row {
		texts[i] = [...]string{canal.Unknown: "?", canal.Null: "NULL", canal.Known: string(value.Text)}[value.State]
	}
	return strings.Join(texts, ",")
}

// seen is what a stretch of log came out as.
type seen struct {
	rows    []canal.Row
	doubts  []canal.Doubt
	altered bool
}

func (s seen) shown() (rows []string) {
	for _, row := range s.rows {
		rows = append(rows, show(row))
	}
	return rows
}

// follower reads the log only when it is asked to, and so is always behind the server.
type follower struct {
	*rig
	watches []canal.Watch
	state   canal.State
}

// follow starts at the log's end.
func (r *rig) follow(watches ...canal.Watch) *follower {
	f := &follower{rig: r, watches: watches}
	f.catchUp()
	return f
}

// catchUp reads up to where the log now ends.
func (f *follower) catchUp() (got seen) {
	f.t.Helper()
	ctx, stop := context.WithTimeout(f.t.Context(), servertest.Patience)
	defer stop()
	end := f.logEnd()
	var lost error
	err := f.source.Follow(ctx, canal.Options{
		Watches: f.watches, From: f.state, ServerID: canal.NewServerID(),
		OnConnection: func(err error) {
			if err != nil {
				lost = err
			}
		},
		Handle: func(_ context.Context, batch *canal.Batch) error {
			got.add(batch)
			if f.state = batch.State; f.state.Position.Compare(end) >= 0 {
				stop()
			}
			return nil
		},
	})
	require.ErrorIs(f.t, err, context.Canceled, "the stream was last lost to: %v", lost)
	return got
}

func (s *seen) add(batch *canal.Batch) {
	s.doubts = append(s.doubts, batch.Doubts...)
	s.altered = s.altered || batch.Altered
	for _, change := range batch.Changes {
		for _, row := range []canal.Row{change.Before, change.After} {
			if row == nil {
				continue
			}
			kept := make(canal.Row, len(row))
			for i, value := range row {
				kept[i] = canal.Value{State: value.State, Text: bytes.Clone(value.Text)}
			}
			s.rows = append(s.rows, kept)
		}
	}
}
