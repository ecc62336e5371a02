package main

import (
	"bufio"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/cachecanal/cachecanal/internal/mark"
	"github.com/cachecanal/cachecanal/internal/servers"
	"github.com/cachecanal/cachecanal/internal/text"
)

const (
	// lull is how long after the last delete a burst of them is shown.
	lull                 = 150 * time.Millisecond
	keysShown, rowsShown = 4, 20
)

// prompt runs the user's SQL, and shows each key that Redis deletes, whichever client's statement caused it.
type prompt struct {
	*stage
	out *screen
}

// run returns when ctx ends or the user types quit. The end of the input leaves the servers running.
func (p prompt) run(ctx context.Context, in io.Reader) error {
	subscription := p.redis.Client.Subscribe(ctx, "__keyevent@0__:del")
	defer subscription.Close()
	if _, err := subscription.Receive(ctx); err != nil {
		return err
	}
	// One connection, so that a transaction can span lines.
	conn, err := p.shop.db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	p.introduce()

	lines, deletes := readLines(in), subscription.Channel(redis.WithChannelSize(100_000))
	var deleted []string
	for quiet := time.After(0); ; {
		select {
		case <-ctx.Done():
			return nil
		case line := <-lines:
			if line = strings.Trim(line, "; \t\r"); strings.EqualFold(line, "quit") || strings.EqualFold(line, "exit") {
				return nil
			} else if line != "" {
				p.execute(ctx, conn, line)
			}
			quiet = time.After(lull)
		case message := <-deletes:
			if !strings.HasPrefix(message.Payload, mark.Prefix) {
				deleted, quiet = append(deleted, text.Key(message.Payload)), time.After(lull)
			}
		case <-quiet:
			p.showDeleted(deleted)
			deleted = nil
			if _, err := p.shop.browse(ctx); err != nil && ctx.Err() == nil {
				p.out.line("     %s", p.out.paint(faint, "The shop cannot read its tables: "+err.Error()))
			}
			p.out.draft("     %s ", p.out.paint(cyan, "shop>"))
		}
	}
}

func (p prompt) introduce() {
	p.out.step("Your turn.", "Type SQL, a statement on each line. Ctrl-C or quit cleans up.")
	for _, hint := range [][2]string{
		{"Tables", "products (id, name, price, stock), users (id, name, email), orders (id, product_id, qty)"},
		{"Try", "DELETE FROM products WHERE price > 40      TRUNCATE users"},
		{"Dashboard", p.dashboard()},
		{"Clients", fmt.Sprintf("mysql -h %s -P %s -u root shop      redis-cli -p %s",
			servers.Host, servers.Port(p.database.Addr), servers.Port(p.redis.Addr))},
		{"Commands", p.binary + " report -c " + p.configPath()},
	} {
		p.out.line("     %s%s", p.out.paint(faint, fmt.Sprintf("%-11s", hint[0])), hint[1])
	}
	p.out.line("")
}

func readLines(in io.Reader) <-chan string {
	lines := make(chan string)
	go func() {
		for reader := bufio.NewReader(in); ; {
			line, err := reader.ReadString('\n')
			if lines <- strings.TrimSuffix(line, "\n"); err != nil {
				return
			}
		}
	}()
	return lines
}

func (p prompt) showDeleted(keys []string) {
	if len(keys) == 0 {
		return
	}
	list := strings.Join(keys[:min(len(keys), keysShown)], " ")
	if len(keys) > keysShown {
		list += " and " + text.Number(len(keys)-keysShown) + " more"
	}
	p.out.line("       %s %s", p.out.paint(green, "deleted"), p.out.paint(bold, list))
}

func (p prompt) execute(ctx context.Context, conn *sql.Conn, statement string) {
	rows, err := conn.QueryContext(ctx, statement)
	if err == nil {
		err = errors.Join(p.showRows(rows), rows.Close())
	}
	if err != nil && ctx.Err() == nil {
		p.out.line("       %s", p.out.paint(red, err.Error()))
	}
}

func (p prompt) showRows(rows *sql.Rows) error {
	columns, err := rows.Columns()
	if err != nil || len(columns) == 0 {
		p.out.line("       %s", p.out.paint(faint, "OK"))
		return err
	}
	table := tabwriter.NewWriter(p.out.out, 0, 0, 2, ' ', 0)
	defer table.Flush()
	fmt.Fprintln(table, "      ", strings.Join(columns, "\t"))
	values, cells := make([]any, len(columns)), make([]string, len(columns))
	for i := range values {
		values[i] = new(sql.NullString)
	}
	count := 0
	for ; rows.Next(); count++ {
		if err := rows.Scan(values...); err != nil {
			return err
		}
		for i, value := range values {
			if cells[i] = "NULL"; value.(*sql.NullString).Valid {
				cells[i] = text.Key(value.(*sql.NullString).String)
			}
		}
		if count < rowsShown {
			fmt.Fprintln(table, "      ", strings.Join(cells, "\t"))
		}
	}
	if count > rowsShown {
		fmt.Fprintln(table, "       and", text.Count(count-rowsShown, "more row"))
	}
	return rows.Err()
}
