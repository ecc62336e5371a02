package canal

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"

	"github.com/cachecanal/cachecanal/internal/suggest"
)

// Inspection is what [Source.Inspect] found.
type Inspection struct {
	// Server names the product, its version and its barrier.
	Server string
	// Problems must be fixed before the source is followed. Each names its fix.
	Problems []error
	// Notes do not stop it, but are worth knowing.
	Notes   []string
	Catalog *Catalog
	// Remembered is set when Catalog's tables were not read again.
	Remembered bool
	// FullRows is set when the server logs every column of a changed row.
	FullRows bool
	// LogsCascades is set when the server logs the rows that a foreign key changes, as MySQL 9.6 does.
	LogsCascades bool
	// LogsLabels is set when the log spells out the labels of an ENUM or a SET.
	LogsLabels bool
	// KnowsTimeZone is set when TIMESTAMP values can be written.
	KnowsTimeZone bool
}

// NewServerID returns a random replication server id, from a range that people do not pick from.
func NewServerID() uint32 { return 1<<30 + rand.Uint32N(1<<30) }

// Inspect checks that the source can be followed for these watches. It changes nothing. It returns an error if it
// could not log in, or lost the connection. The tables in known, which may be nil, are taken as they are there.
func (s *Source) Inspect(ctx context.Context, watches []Watch, known *Catalog) (*Inspection, error) {
	return withConn(ctx, s, func(c *conn) (*Inspection, error) {
		settings, err := c.settings(ctx)
		if err != nil {
			return nil, err
		}
		found := &Inspection{
			FullRows:      strings.HasPrefix(settings.variables["binlog_row_image"], "FULL"),
			LogsCascades:  settings.variables["innodb_native_foreign_keys"] == "OFF",
			LogsLabels:    settings.variables["binlog_row_metadata"] == "FULL",
			KnowsTimeZone: c.zone != nil,
			Remembered:    known != nil,
		}
		if found.Catalog, err = c.completeCatalog(ctx, known, watches); err != nil {
			return nil, err
		}
		found.Problems = append(settings.halting(c, watches, found.Catalog), c.hiddenParents(ctx, found.Catalog)...)
		if format := settings.variables["binlog_format"]; format != "ROW" {
			fix := "SET PERSIST binlog_format = 'ROW'"
			if c.mariaDB {
				fix = "SET GLOBAL binlog_format = 'ROW' and put binlog_format=ROW in the server's configuration"
			}
			found.Problems = append(found.Problems, fmt.Errorf("binlog_format is %s, so changes are logged without their rows; "+
				"fix: %s, then reconnect the application", format, fix))
		}
		if err := c.tryDump(ctx); isDenied(err) {
			found.Problems = append(found.Problems, c.missingGrant("REPLICATION SLAVE ON *.*", "read the binlog"))
		} else if err != nil {
			return nil, err
		}
		if len(settings.only)+len(settings.ignored) > 0 {
			found.Notes = append(found.Notes, "the binlog has a database filter, which also drops a TRUNCATE or ALTER of "+
				"a watched table that is run while another database is the session's default")
		}
		notes, err := c.upstreamNotes(ctx)
		if err != nil {
			return nil, err
		}
		found.Notes = append(found.Notes, notes...)
		found.Server = c.product()
		if !c.mariaDB && settings.usesGTIDs {
			found.Server += " with GTIDs"
		}
		return found, nil
	})
}

func (c *conn) product() string {
	version, _, _ := strings.Cut(c.version, "-")
	if c.mariaDB {
		return "MariaDB " + version
	}
	return "MySQL " + version
}

// tryDump asks for the binlog, which is the one sure test of the grant. The file does not exist, so the server
// sends nothing.
func (c *conn) tryDump(ctx context.Context) error {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	d, err := c.openDump(ctx, NewServerID())
	if err != nil {
		return err
	}
	events, err := d.from("cachecanal-check.000000", firstEvent)
	if err != nil {
		return err
	}
	if err := events.next(); errorNumber(err) != errReadingBinlog {
		return err
	}
	return nil
}

// hiddenParents returns a problem for each table that cascades into the catalog and cannot be read. Its own
// parents could change watched rows unnoticed.
func (c *conn) hiddenParents(ctx context.Context, catalog *Catalog) (problems []error) {
	asked := map[TableName]bool{}
	for _, table := range catalog.sorted() {
		for _, key := range table.ForeignKeys {
			if catalog.Table(key.Parent) != nil || asked[key.Parent] {
				continue
			}
			asked[key.Parent] = true
			if _, err := c.rows(ctx, "SELECT * FROM "+key.Parent.Quoted()+" LIMIT 0"); isDenied(err) {
				problems = append(problems, c.missingGrant("SELECT ON "+key.Parent.Quoted(),
					fmt.Sprintf("read %s, whose changes cascade into %s", key.Parent, table.Name)))
			}
		}
	}
	return problems
}

// ExplainMissing says why a pattern names no table in the catalog, and how to fix that.
func (s *Source) ExplainMissing(ctx context.Context, pattern Pattern) error {
	problem, err := withConn(ctx, s, func(c *conn) (error, error) {
		if !pattern.isGlob() {
			_, err := c.rows(ctx, "SELECT 1 FROM "+pattern.name.Quoted()+" LIMIT 0")
			if isDenied(err) {
				return c.missingGrant("SELECT ON "+QuoteName(pattern.name.Database)+".*", "read "+pattern.String()), nil
			} else if err == nil {
				return fmt.Errorf("%s is a view, and the binlog has only the changes of its tables; "+
					"fix: write a rule for each of those", pattern), nil
			}
		}
		visible, err := c.tableNames(ctx, Pattern{TableName{"*", "*"}})
		var names []string
		for _, name := range visible {
			names = append(names, name.String())
		}
		return fmt.Errorf("no table matches %s%s; fix: correct the name, or GRANT SELECT on it TO %s",
			pattern, suggest.Clause(pattern.String(), names), c.account), err
	})
	if err != nil {
		return err
	}
	return problem
}
