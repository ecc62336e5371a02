package main

import (
	"bytes"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"
	"golang.org/x/sync/errgroup"

	"github.com/cachecanal/cachecanal/internal/mark"
	"github.com/cachecanal/cachecanal/internal/servers"
)

var ctx = context.Background()

const (
	patience = 5 * time.Minute
	columns  = `(id BIGINT PRIMARY KEY, name VARCHAR(64), email VARCHAR(128), city VARCHAR(32), status TINYINT, n INT,
		balance DECIMAL(12,2), score DOUBLE, bio VARCHAR(255), created DATETIME, updated TIMESTAMP(3) NULL)`
	// values makes a row from a number i.
	values = `i, CONCAT('Customer ', i), CONCAT('customer', i, '@example.com'), 'Lisbon', 1, 0, i / 7, i / 3,
		REPEAT('Likes long walks. ', 3), '2024-05-06 07:08:09', '2025-06-07 08:09:10.123'`
)

// rig is a database and a Redis. shop.users has the ids from zero to rows, and the first joined of them have a receipt.
type rig struct {
	dir      string
	database *servers.Database
	redis    *servers.Redis
	rows     int
	joined   int
	children []*servers.Process
	// These backlogs are slow to make, and serve several parts.
	single, bulk *backlog
}

func newRig(parent string, flavor servers.Flavor) *rig {
	r := &rig{dir: must(os.MkdirTemp(parent, ""))}
	// These are sizes. All that decides behaviour is stock.
	options := []string{"--innodb-buffer-pool-size=1G", "--max-connections=1100", "--innodb-log-file-size=1G"}
	if flavor == servers.MySQL {
		options[2] = "--innodb-redo-log-capacity=1G"
	}
	r.database = must(servers.StartDatabase(r.dir, flavor, options...))
	r.redis = must(servers.StartRedis(r.dir, "--enable-debug-command", "yes"))
	r.exec("CREATE DATABASE shop; CREATE TABLE shop.users " + columns + "; CREATE TABLE shop.digits (d INT)")
	r.exec("CREATE TABLE shop.carts (id BIGINT PRIMARY KEY, user_id BIGINT, state TINYINT, KEY (user_id))")
	r.exec("CREATE TABLE shop.receipts (id BIGINT PRIMARY KEY, cart_id BIGINT, total INT, KEY (cart_id))")
	r.exec("INSERT INTO shop.digits VALUES (0),(1),(2),(3),(4),(5),(6),(7),(8),(9)")
	return r
}

func (r *rig) close() {
	for _, child := range r.children {
		child.Kill()
	}
	r.redis.Close()
	r.database.Close()
}

func (r *rig) exec(format string, args ...any) {
	must(r.database.Root.Exec(fmt.Sprintf(format, args...)))
}

func (r *rig) row(query string) []string {
	rows := must(r.database.Root.Query(query))
	defer rows.Close()
	rows.Next()
	check(rows.Err())
	return scanRow(rows)
}

// scanRow returns the present row as text, in which NULL is empty.
func scanRow(rows *sql.Rows) (texts []string) {
	targets := make([]any, len(must(rows.Columns())))
	for i := range targets {
		targets[i] = new(sql.NullString)
	}
	check(rows.Scan(targets...))
	for _, target := range targets {
		texts = append(texts, target.(*sql.NullString).String)
	}
	return texts
}

func (r *rig) value(query string) string { return r.row(query)[0] }

func (r *rig) logEnd() mysql.Position {
	query := map[servers.Flavor]string{servers.MySQL: "SHOW BINARY LOG STATUS", servers.MariaDB: "SHOW MASTER STATUS"}
	row := r.row(query[r.database.Flavor])
	return mysql.Position{Name: row[0], Pos: uint32(must(strconv.Atoi(row[1])))}
}

// insert adds the ids from first up to end, a thousand to a statement.
func (r *rig) insert(table string, first, end int) {
	r.write((end-first+999)/1000, 1, func(i int) string {
		return fmt.Sprintf(`INSERT INTO shop.%s SELECT %s FROM (SELECT %d + a.d*100 + b.d*10 + c.d i
			FROM shop.digits a, shop.digits b, shop.digits c) numbers WHERE i < %d ORDER BY i`, table, values, first+i*1000, end)
	})
}

func (r *rig) needRows(count int) {
	if count > r.rows {
		r.insert("users", r.rows, count)
		r.rows = count
	}
}

// needReceipts gives each of so many users a cart, and each cart a receipt.
func (r *rig) needReceipts(count int) {
	const step = 50_000
	r.needRows(count)
	r.write((count-r.joined+step-1)/step, 1, func(i int) string {
		first := r.joined + i*step
		rows := fmt.Sprintf("SELECT id, id, 1 FROM shop.users WHERE id >= %d AND id < %d", first, min(first+step, count))
		return "INSERT INTO shop.carts " + rows + "; INSERT INTO shop.receipts " + rows
	})
	r.joined = max(r.joined, count)
	r.exec("ANALYZE TABLE shop.carts, shop.receipts")
}

// write runs each statement as a transaction, with no syncing: the log comes out the same, and much sooner.
func (r *rig) write(count, perTrip int, statement func(i int) string) {
	was := r.row("SELECT @@sync_binlog, @@innodb_flush_log_at_trx_commit")
	r.exec("SET GLOBAL sync_binlog=0, GLOBAL innodb_flush_log_at_trx_commit=0")
	defer r.exec("SET GLOBAL sync_binlog=%s, GLOBAL innodb_flush_log_at_trx_commit=%s", was[0], was[1])
	var writers errgroup.Group
	writers.SetLimit(2)
	for first := 0; first < count; first += perTrip {
		var script []string
		for i := first; i < min(first+perTrip, count); i++ {
			script = append(script, statement(i))
		}
		writers.Go(func() error {
			_, err := r.database.Root.Exec(strings.Join(script, ";"))
			return err
		})
	}
	check(writers.Wait())
}

// settle waits for the purge of old row versions, which would otherwise take a core from the first contenders.
func (r *rig) settle() {
	check(servers.Until(patience, func() error {
		if left := r.value("SELECT `count` FROM information_schema.innodb_metrics WHERE name = 'trx_rseg_history_len'"); len(left) > 3 {
			return fmt.Errorf("%s transactions are not purged", left)
		}
		return nil
	}))
}

func (r *rig) connect() *sql.DB { return must(sql.Open("mysql", r.database.RootDSN(""))) }

// fill caches the keys prefix:0 and on.
func (r *rig) fill(prefix string, count int) {
	check(r.redis.Client.WithTimeout(patience).Do(ctx, "debug", "populate", count, prefix, 100).Err())
}

// cache writes the keys as an application would.
func (r *rig) cache(keys []string) {
	for part := range slices.Chunk(keys, 1000) {
		pairs := make([]string, 0, 2*len(part))
		for _, key := range part {
			pairs = append(pairs, key, "cached")
		}
		check(r.redis.Client.MSet(ctx, pairs).Err())
	}
}

// awaitMark waits until the daemon's mark says that the keys of every change so far have been deleted.
func (r *rig) awaitMark(p *servers.Process) {
	now := must(r.redis.Client.Time(ctx).Result()).UnixMilli()
	check(servers.Until(patience, func() error {
		alive(p)
		for _, text := range must(r.redis.Client.HVals(ctx, mark.Key("default", "0")).Result()) {
			var m mark.Mark
			check(json.Unmarshal([]byte(text), &m))
			if m.FreshAsOf > now && len(m.Behind) == 0 {
				return nil
			}
		}
		return errors.New("the daemon's mark is behind")
	}))
}

func (r *rig) emptyCache() { check(r.redis.Client.WithTimeout(patience).FlushAll(ctx).Err()) }

// cached counts the keys that are not the daemon's own. Listing those takes a pass over all keys, so it waits until few are left.
func (r *rig) cached() int {
	size := int(must(r.redis.Client.DBSize(ctx).Result()))
	if size > 1000 {
		return size
	}
	return len(slices.DeleteFunc(must(r.redis.Client.Keys(ctx, "*").Result()), func(key string) bool {
		return strings.HasPrefix(key, "cachecanal:")
	}))
}

func (r *rig) launch(env []string, command ...string) *servers.Process {
	p := &servers.Process{Command: command, Env: env, LogPath: filepath.Join(r.dir, fmt.Sprint("log", len(r.children)))}
	r.children = append(r.children, p)
	check(p.Start())
	return p
}

func (r *rig) launchPeer(keysPerDelete int, from, to mysql.Position) *servers.Process {
	spec := peerSpec{keysPerDelete, string(r.database.Flavor), r.database.Addr, r.redis.Addr, from, to}
	return r.launch([]string{peerVariable + "=" + string(must(json.Marshal(spec)))}, must(os.Executable()))
}

// daemon is a configuration with the default settings, and a checkpoint to go back to.
type daemon struct {
	*rig
	binary, path, listen string
	checkpoint           []byte
}

type rule struct {
	Table    string   `json:"table,omitempty"`
	Database string   `json:"database,omitempty"`
	Query    []string `json:"query,omitempty"`
	Keys     []string `json:"keys"`
}

func tableRule(table, key string) rule { return rule{Table: "shop." + table, Keys: []string{key}} }

var (
	usersRule = tableRule("users", "user:{id}")
	// receiptsRule takes two look-ups from a user to a key.
	receiptsRule = rule{Database: "shop", Keys: []string{"receipt:{id}"}, Query: []string{`SELECT r.total, c.state, u.name, u.n
		FROM receipts r JOIN carts c ON c.id = r.cart_id JOIN users u ON u.id = c.user_id WHERE r.id = {id}`}}
)

func (r *rig) configure(extra map[string]any, rules ...rule) *daemon {
	d := &daemon{rig: r, binary: *binary, path: filepath.Join(must(os.MkdirTemp(r.dir, "")), "cachecanal.yaml"), listen: servers.FreeAddr()}
	config := map[string]any{
		"mysql": map[string]any{"addr": r.database.Addr, "user": servers.User, "password": servers.Password},
		"redis": map[string]any{"addrs": r.redis.Addr}, "listen": d.listen, "rules": rules,
	}
	for name, value := range extra {
		config[name] = value
	}
	check(os.WriteFile(d.path, must(json.Marshal(config)), 0o600))
	return d
}

func (d *daemon) checkpointPath() string {
	return filepath.Join(filepath.Dir(d.path), "state", "checkpoint.json")
}

// start runs the daemon from the log's end, and waits until it is ready.
func (d *daemon) start() *servers.Process {
	check(os.RemoveAll(d.checkpointPath()))
	p := d.launch(nil, d.binary, "run", "--from-now", "-c", d.path)
	check(servers.Until(patience, func() error {
		alive(p)
		_, err := d.get("/readyz")
		return err
	}))
	return p
}

// get returns one of the daemon's pages. Any status but 200 is an error.
func (d *daemon) get(path string) (string, error) {
	response, err := http.Get("http://" + d.listen + path)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("%s: %s", path, bytes.TrimSpace(page))
	}
	return string(page), err
}

// metric returns the sum over a metric's labels.
func (d *daemon) metric(name string) (sum float64) {
	lines := regexp.MustCompile(`(?m)^cachecanal_`+name+`(?:\{.*\})? (\S+)$`).FindAllStringSubmatch(must(d.get("/metrics")), -1)
	if lines == nil {
		check(fmt.Errorf("the daemon has no metric %s", name))
	}
	for _, line := range lines {
		sum += must(strconv.ParseFloat(line[1], 64))
	}
	return sum
}

// sweeps counts those that are done or have been asked for.
func (d *daemon) sweeps() float64 { return d.metric("sweeps_pending") + d.metric("sweeps_total") }

func alive(p *servers.Process) {
	if !p.Alive() {
		check(fmt.Errorf("%v ended:\n%s", p.Command, p.Output()))
	}
}

// stoppedDaemon returns a daemon whose checkpoint is at the log's present end.
func (r *rig) stoppedDaemon(binary string, rules ...rule) *daemon {
	d := r.configure(nil, rules...)
	d.binary = binary
	d.start().Stop()
	d.checkpoint = must(os.ReadFile(d.checkpointPath()))
	return d
}

// resume runs the daemon from that checkpoint.
func (d *daemon) resume() *servers.Process {
	check(os.WriteFile(d.checkpointPath(), d.checkpoint, 0o600))
	return d.launch(nil, d.binary, "run", "-c", d.path)
}
