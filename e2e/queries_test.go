package e2e

import (
	"bytes"
	"context"
	"database/sql"
	"database/sql/driver"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/internal/mark"
	"github.com/cachecanal/cachecanal/internal/servers"
)

var (
	seededWrites = flag.Int("writes", 0, "how many statements of TestSeededQueries must change rows, on both databases together")
	seededKeys   = flag.Int("keys", domain, "how many keys it caches for each rule, up to the default; their answers take most of its time")
)

// A round has this many steps. Between two, the daemon may be held or let go, and keys are filled.
const roundSteps = 4

// quickServers do not wait for the disk.
var quickServers = map[servers.Flavor][]string{
	servers.MySQL: {
		"--innodb-flush-log-at-trx-commit=0", "--sync-binlog=0", "--innodb-doublewrite=OFF", "--innodb-file-per-table=OFF",
		"--performance-schema=OFF", "--gtid-mode=ON", "--enforce-gtid-consistency=ON", "--innodb-stats-persistent=OFF",
	},
	servers.MariaDB: {
		"--innodb-flush-log-at-trx-commit=0", "--innodb-doublewrite=OFF", "--innodb-file-per-table=OFF", "--innodb-stats-persistent=OFF",
	},
}

// TestSeededQueries generates schemas, queries and writes, and lets the daemon lag. Once its mark says that it is done,
// each key that is still cached must hold what the server answers.
func TestSeededQueries(t *testing.T) {
	eachFlavor(t, func(t *testing.T, flavor servers.Flavor) {
		sites, rounds := 24, 5
		if *seededWrites > 0 {
			sites, rounds = 100, 25
		}
		total := &seededTally{sweeps: map[string]int{}}
		for next := *seed; !t.Failed() && (next == *seed || total.writes < *seededWrites/2); next++ {
			t.Run(fmt.Sprint("seed=", next), func(t *testing.T) {
				r := newSeededRun(t, flavor, next, sites, total)
				for i := 0; i < rounds && (*seededWrites == 0 || total.writes < *seededWrites/2); i++ {
					r.round()
				}
				r.countSweeps()
				t.Log("so far: ", total)
			})
		}
		if !t.Failed() && total.judged > 0 {
			// Deleting everything would pass otherwise.
			require.Greater(t, total.survived, total.judged/4, "too few keys survive for a missed one to show")
			require.Greater(t, total.changed, total.judged/20, "too few answers change")
		}
	})
}

type seededTally struct {
	rules, writes int
	// Each key is judged once in each round that writes to its database.
	judged, survived, changed int
	sweeps                    map[string]int
}

func (s *seededTally) String() string {
	share := func(n int) float64 { return 100 * float64(n) / float64(s.judged) }
	return fmt.Sprintf("%d writes under %d rules; of %d keys judged, %.1f%% survived, %.1f%% had changed, and %.1f%% were deleted needlessly; sweeps: %v",
		s.writes, s.rules, s.judged, share(s.survived), share(s.changed), share(s.judged-s.survived-s.changed), s.sweeps)
}

// seededRun is the sites of one seed, under one daemon.
type seededRun struct {
	*world
	dice
	*seededTally
	seed  uint64
	sites []*site
}

func newSeededRun(t *testing.T, flavor servers.Flavor, seed uint64, sites int, tally *seededTally) *seededRun {
	r := &seededRun{world: newWorld(t, flavor, quickServers[flavor]...), dice: dice{rand.New(rand.NewPCG(seed, 1<<32))}, seededTally: tally, seed: seed}
	r.sql(fmt.Sprintf("GRANT SHOW VIEW ON *.* TO %s@localhost, %[1]s@'%s'", servers.User, servers.Host))
	r.daemon.Set("audit.rate", 0)
	collations := []string{"utf8mb4_general_ci", "utf8mb4_unicode_ci", "utf8mb4_0900_ai_ci"}
	if flavor == servers.MariaDB {
		collations[2] = "utf8mb4_unicode_nopad_ci"
	}
	for i := range sites {
		s := newSite(seed, i, collations)
		// Where only one side of a join pads, MariaDB's own answer depends on whether it uses an index.
		if strings.Contains(s.setup[0], "nopad") {
			for i := range s.setup {
				s.setup[i] = strings.ReplaceAll(s.setup[i], "utf8mb4_bin", "utf8mb4_nopad_bin")
			}
		}
		r.sql(strings.Join(s.setup, ";\n"))
		for _, rule := range s.rules {
			r.addRule(rule.config)
			rule.keys = rule.keys[:min(*seededKeys, domain)]
		}
		require.NoError(t, r.ask(s, s.keys()))
		r.sites, r.rules = append(r.sites, s), r.rules+len(s.rules)
	}
	r.daemon.Start()
	r.awaitMark()
	return r
}

func (s *site) keys() (keys []*seededKey) {
	for _, rule := range s.rules {
		keys = append(keys, rule.keys...)
	}
	return keys
}

// round caches every key, and gives each site a burst of writes.
func (r *seededRun) round() {
	var all []*seededKey
	sizes := map[*site]int{}
	for _, s := range r.sites {
		all, s.burst, sizes[s] = append(all, s.keys()...), nil, pick(s.dice, 1, 4, 8, 16, 24, 32, 48)
	}
	r.store(all)
	r.goes(fmt.Sprintf("tick:%d", r.ticks+1))
	hold, release := r.lag()
	held := false
	for step := range roundSteps {
		if wanted := !r.oneIn(3); wanted && !held {
			hold()
			held = true
		} else if !wanted && held {
			release()
			held = false
		}
		var filled []*seededKey
		for _, s := range r.sites {
			if held {
				s.burst = append(s.burst, "-- the daemon is held")
			}
			r.write(s.transactions((sizes[s] + step) / roundSteps))
			if step < roundSteps-1 {
				filled = append(filled, r.refill(s)...)
			}
		}
		r.store(filled)
	}
	r.tick()
	if held {
		release()
	}
	r.judge(all)
}

// lag returns one way to hold the daemon and to let it go. Neither waits for it to catch up.
func (r *seededRun) lag() (hold, release func()) {
	launch := func() { r.daemon.Launch("run") }
	switch r.IntN(16) {
	case 0:
		return func() { r.countSweeps(); r.daemon.Kill() }, launch
	case 1:
		return func() { r.countSweeps(); r.daemon.Stop() }, launch
	case 2:
		return r.links["mysql"].Cut, r.links["mysql"].Mend
	case 3, 4, 5:
		return func() {}, func() {}
	}
	return func() { r.daemon.Signal(syscall.SIGSTOP) }, func() { r.daemon.Signal(syscall.SIGCONT) }
}

// write runs statements in one round trip, and counts those that changed rows.
func (r *seededRun) write(statements []string) {
	script := strings.Join(statements, ";\n")
	require.NoError(r.t, r.main.Raw(func(conn any) error {
		result, err := conn.(driver.ExecerContext).ExecContext(context.Background(), script, nil)
		if err != nil {
			return err
		}
		for _, rows := range result.(mysql.Result).AllRowsAffected() {
			r.writes += min(int(rows), 1)
		}
		return nil
	}), script)
}

// refill asks for a few keys in the middle of a burst. They must be stored before the site's next write.
func (r *seededRun) refill(s *site) []*seededKey {
	keys := slices.DeleteFunc(s.keys(), func(*seededKey) bool { return !s.oneIn(12) })
	for _, key := range keys {
		s.burst = append(s.burst, "-- "+key.name+" is filled")
	}
	require.NoError(r.t, r.ask(s, keys))
	return keys
}

func (r *seededRun) store(keys []*seededKey) {
	pipeline := r.cache.Pipeline()
	for _, key := range keys {
		key.held = key.answer
		pipeline.Set(r.t.Context(), key.name, "cached", 0)
	}
	_, err := pipeline.Exec(r.t.Context())
	require.NoError(r.t, err)
}

// ask gets the server's answers for keys of a site, in one round trip.
func (r *seededRun) ask(s *site, keys []*seededKey) error {
	script := "USE " + s.name
	for _, key := range keys {
		script += ";\n" + strings.Join(key.queries, ";\n")
	}
	rows, err := r.main.QueryContext(context.Background(), script)
	if err != nil {
		return fmt.Errorf("%w\n%s", err, s.describe())
	}
	defer rows.Close()
	for _, key := range keys {
		key.answer = ""
		for range key.queries {
			key.answer += sortedRows(rows)
			rows.NextResultSet()
			if err := rows.Err(); err != nil {
				return fmt.Errorf("at or after %s: %w\n%s", key.name, err, s.describe())
			}
		}
	}
	return nil
}

// sortedRows leaves any error in rows.
func sortedRows(rows *sql.Rows) string {
	names, _ := rows.Columns()
	cells, pointers := make([]sql.RawBytes, len(names)), make([]any, len(names))
	for i := range cells {
		pointers[i] = &cells[i]
	}
	var lines [][]byte
	for rows.Next() && rows.Scan(pointers...) == nil {
		var line []byte
		for _, cell := range cells {
			line = append(append(line, cell...), '|') // No value is empty, so that stands for NULL.
		}
		lines = append(lines, line)
	}
	slices.SortFunc(lines, bytes.Compare)
	return "[" + string(bytes.Join(lines, []byte(" "))) + "]"
}

// awaitMark returns as soon as the mark vouches for every key as of now.
func (r *seededRun) awaitMark() {
	r.markedSo(r.shards[0], func(m mark.Mark, since int64) bool {
		return !slices.ContainsFunc(slices.Collect(maps.Values(m.Behind)), func(asOf int64) bool { return asOf <= since })
	})
}

func (r *seededRun) judge(keys []*seededKey) {
	r.background.Go(func() error {
		for _, s := range r.sites {
			if err := r.ask(s, s.keys()); err != nil {
				return err
			}
		}
		return nil
	})
	names := []string{fmt.Sprintf("tick:%d", r.ticks)}
	for _, key := range keys {
		names = append(names, key.name)
	}
	r.awaitMark()
	values, err := r.cache.MGet(r.t.Context(), names...).Result()
	require.NoError(r.t, err)
	require.NoError(r.t, r.background.Wait())
	require.Nil(r.t, values[0], "the mark has passed a row whose key is still cached")
	for _, s := range r.sites {
		for _, rule := range s.rules {
			for _, key := range rule.keys {
				values = values[1:]
				r.judged++
				switch cached := values[0] != nil; {
				case cached && key.held != key.answer:
					r.explain(s, rule, key)
				case cached:
					r.survived++
				case key.held != key.answer:
					r.changed++
				}
			}
		}
	}
}

func (s *site) describe() string {
	lines := slices.DeleteFunc(slices.Clone(s.setup), func(line string) bool { return strings.HasPrefix(line, "INSERT") })
	for _, rule := range s.rules {
		lines = append(lines, fmt.Sprintf("-- %s: %s", rule.config["keys"], strings.Join(rule.statements, "; ")))
	}
	return strings.Join(lines, ";\n")
}

// explain fails the test for a stale key.
func (r *seededRun) explain(s *site, rule *seededRule, key *seededKey) {
	var tables string
	for _, table := range s.tables {
		rows, err := r.main.QueryContext(r.t.Context(), "SELECT * FROM "+s.name+"."+table.name)
		require.NoError(r.t, err)
		tables += table.name + ": " + sortedRows(rows) + "\n"
		require.NoError(r.t, rows.Err())
	}
	verdict := "is stale"
	if r.awaitMark(); r.cache.Exists(r.t.Context(), key.name).Val() == 0 {
		verdict = "was deleted only after the mark had vouched for it"
	}
	r.daemon.Config["rules"] = []any{rule.config}
	r.t.Fatalf("%q %s; repeat with: go test ./e2e -timeout 0 -run TestSeededQueries -seed %d -writes %d -keys %d\n\n%s\n\n"+
		"the key's queries:\n%s\nit holds:   %.2000s\nthe answer: %.2000s\n\n"+
		"check says:\n%s\nthe round's writes:\n%s\n\nthe rows after them:\n%s", key.name, verdict, r.seed, *seededWrites, *seededKeys, s.describe(),
		strings.Join(key.queries, ";\n"), key.held, key.answer, r.daemon.Run("check").Output(), strings.Join(s.burst, ";\n"), tables)
}

var sweepsMetric = regexp.MustCompile(`cachecanal_sweeps_total\{cause="(.+)"\} ([1-9]\d*)`)

// countSweeps adds those of a process that is about to end. One that is not listening yet has done none.
func (r *seededRun) countSweeps() {
	_, metrics, _ := r.daemon.Get("/metrics")
	for _, match := range sweepsMetric.FindAllStringSubmatch(metrics, -1) {
		count, _ := strconv.Atoi(match[2])
		r.sweeps[match[1]] += count
	}
}
