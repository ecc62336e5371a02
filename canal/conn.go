package canal

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// conn is one connection, so that all its answers come from one server, whatever happens behind the address.
// Several goroutines may share it.
type conn struct {
	source *Source
	pool   *sql.DB
	mu     sync.Mutex
	sql    *sql.Conn

	mariaDB  bool
	version  string
	identity string
	foldCase bool
	zone     *time.Location
	// statusQuery shows the end of the binlog. MySQL renamed it in 8.2.
	statusQuery string
	// account is 'user'@'host', as a GRANT needs it.
	account string
}

func (s *Source) connect(ctx context.Context) (*conn, error) {
	pool, err := s.openPool(silenceLimit)
	if err != nil {
		return nil, err
	}
	c := &conn{source: s, pool: pool}
	if c.sql, err = pool.Conn(ctx); err != nil {
		_ = pool.Close()
		return nil, s.explainLogin(err)
	}
	if err := c.identify(ctx); err != nil {
		c.close()
		return nil, s.explainLogin(err)
	}
	return c, nil
}

func (c *conn) close() {
	_ = c.sql.Close()
	_ = c.pool.Close()
}

func identityQuery(mariaDB bool) string {
	if mariaDB {
		return "SELECT CONCAT(@@global.server_id)"
	}
	return "SELECT CONCAT(@@global.server_id, '/', @@global.server_uuid)"
}

func (c *conn) identify(ctx context.Context) error {
	row, err := c.row(ctx, "SELECT VERSION(), CURRENT_USER(), @@lower_case_table_names, "+
		"@@system_time_zone, @@global.time_zone, @cachecanal_time_zone")
	if err != nil {
		return err
	}
	version, account := row[0], row[1]
	c.version, c.mariaDB, c.foldCase = version, strings.Contains(version, "MariaDB"), row[2] != "0"
	at := max(strings.LastIndex(account, "@"), 0)
	c.account = fmt.Sprintf("'%s'@'%s'", account[:at], strings.TrimPrefix(account[at:], "@"))
	isUTC := func(zone string) bool {
		// GMT is not on the list: London calls itself that in winter.
		return slices.Contains([]string{"UTC", "Etc/UTC", "+00:00"}, strings.Replace(zone, "SYSTEM", row[3], 1))
	}
	// The application's sessions have the global zone, or the one that init_connect gave to this one.
	if c.zone = c.source.config.TimeZone; c.zone == nil && isUTC(row[4]) && isUTC(row[5]) {
		c.zone = time.UTC
	}
	c.statusQuery = "SHOW BINARY LOG STATUS"
	if c.mariaDB || slices.ContainsFunc([]string{"5.", "8.0.", "8.1."}, func(old string) bool {
		return strings.HasPrefix(version, old)
	}) {
		c.statusQuery = "SHOW MASTER STATUS"
	}
	c.identity, err = c.value(ctx, identityQuery(c.mariaDB))
	return err
}

// rows returns a query's result as text, with NULL as the empty string.
func (c *conn) rows(ctx context.Context, query string, args ...any) ([][]string, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	result, err := c.sql.QueryContext(ctx, query, args...)
	if err != nil {
		return nil, err
	}
	rows, err := readRows(result)
	texts := make([][]string, len(rows))
	for i, row := range rows {
		for _, value := range row {
			texts[i] = append(texts[i], string(value.Text))
		}
	}
	return texts, err
}

func readRows(result *sql.Rows) ([]Row, error) {
	defer result.Close()
	return readSomeRows(result, math.MaxInt)
}

func readSomeRows(result *sql.Rows, limit int) ([]Row, error) {
	names, err := result.Columns()
	if err != nil {
		return nil, err
	}
	cells, targets := make([]sql.NullString, len(names)), make([]any, len(names))
	for i := range cells {
		targets[i] = &cells[i]
	}
	var rows []Row
	for len(rows) < limit && result.Next() {
		if err := result.Scan(targets...); err != nil {
			return nil, err
		}
		row := make(Row, len(cells))
		for i, cell := range cells {
			if row[i].State = Null; cell.Valid {
				row[i] = Value{State: Known, Text: []byte(cell.String)}
			}
		}
		rows = append(rows, row)
	}
	return rows, result.Err()
}

func (c *conn) row(ctx context.Context, query string, args ...any) ([]string, error) {
	rows, err := c.rows(ctx, query, args...)
	if err != nil {
		return nil, err
	}
	if len(rows) == 0 {
		return nil, sql.ErrNoRows
	}
	return rows[0], nil
}

func (c *conn) value(ctx context.Context, query string, args ...any) (string, error) {
	row, err := c.row(ctx, query, args...)
	if err != nil {
		return "", err
	}
	return row[0], nil
}

// column returns the first column of each row.
func (c *conn) column(ctx context.Context, query string) ([]string, error) {
	rows, err := c.rows(ctx, query)
	values := make([]string, len(rows))
	for i, row := range rows {
		values[i] = row[0]
	}
	return values, err
}

// pairs returns the result of a SHOW VARIABLES or SHOW STATUS, by name in lower case.
func (c *conn) pairs(ctx context.Context, query string) (map[string]string, error) {
	rows, err := c.rows(ctx, query)
	values := make(map[string]string, len(rows))
	for _, row := range rows {
		values[strings.ToLower(row[0])] = row[1]
	}
	return values, err
}

// logEnd returns where the log ends, which is at or past every commit that readers can see.
func (c *conn) logEnd(ctx context.Context) (end Progress, err error) {
	row, err := c.row(ctx, c.statusQuery)
	if errors.Is(err, sql.ErrNoRows) {
		err = errors.New("the server has no binlog")
	}
	if err != nil {
		return end, fmt.Errorf("read the end of the binlog: %w", err)
	}
	if end.Server, end.File = c.identity, row[0]; !c.mariaDB {
		end.GTIDs = strings.ReplaceAll(row[4], "\n", "")
	}
	end.Offset, err = strconv.ParseUint(row[1], 10, 64)
	return end, err
}
