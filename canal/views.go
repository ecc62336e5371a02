package canal

import (
	"context"
	"fmt"
	"maps"

	"github.com/cachecanal/cachecanal/canal/internal/ddl"
)

// describeView reads a view from the live server. Its definition is empty if the account may not see it.
func (c *conn) describeView(ctx context.Context, name TableName) (definition string, isView bool, _ error) {
	const errNotAView = 1347
	// information_schema.VIEWS does not wait for a DDL that is committing, and on MySQL it leaves out a list of columns.
	row, err := c.row(ctx, "SHOW CREATE VIEW "+name.Quoted())
	switch number := errorNumber(err); {
	case err == nil:
		return ddl.ViewSelect(row[1]), true, nil
	case isDenied(err), number == errBrokenView, number == errViewTablesHidden:
		name = fold(name, c.foldCase)
		rows, err := c.rows(ctx, "SELECT 1 FROM information_schema.TABLES WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ? AND TABLE_TYPE = 'VIEW'",
			name.Database, name.Table)
		return "", len(rows) > 0, err
	case number == errNotAView, isMissing(err):
		return "", false, nil
	}
	return "", false, fmt.Errorf("describe %s: %w", name, err)
}

// completeViews adds the watched views to a catalog that has its tables. Those that known could read stay as they are there.
func (c *conn) completeViews(ctx context.Context, catalog, known *Catalog, watches []Watch) error {
	for _, watch := range watches {
		name := watch.Tables.name
		if _, done := catalog.View(name); done || watch.Tables.isGlob() || catalog.Table(name) != nil {
			continue
		}
		definition, isView := known.View(name)
		if definition == "" {
			var err error
			if definition, isView, err = c.describeView(ctx, name); err != nil {
				return err
			}
		}
		catalog.setView(name, definition, isView)
	}
	return nil
}

// revealedViews returns a doubt for each watch on a view that could not be read before, and now can. Nothing told of
// the changes to its tables meanwhile.
func revealedViews(before, now *Catalog, watches []Watch) (doubts []Doubt) {
	if before == nil {
		return nil
	}
	for i, watch := range watches {
		was, known := before.View(watch.Tables.name)
		if is, _ := now.View(watch.Tables.name); known && was != is {
			doubts = append(doubts, Doubt{i, CauseDDL, "the view " + watch.Tables.String() + " could not be read until now"})
		}
	}
	return doubts
}

// reloadView follows a name that has just been read as a table, and may be or have been a watched view. The live
// definition may be further on. Then the DDL that made it is still to come, and raises its own doubt.
func (t *tracker) reloadView(name TableName, isTable bool) (err error) {
	var definition string
	var isView bool
	if !isTable && len(t.named[t.fold(name)]) > 0 {
		if definition, isView, err = t.conn.describeView(t.ctx, name); err != nil {
			return err
		}
	}
	if stored, was := t.catalog.View(name); stored != definition || was != isView {
		t.own().setView(name, definition, isView)
	}
	return nil
}

// setView replaces the map, which other catalogs may share.
func (c *Catalog) setView(name TableName, definition string, isView bool) {
	c.Views = maps.Clone(c.Views)
	delete(c.Views, c.key(name))
	if isView && c.Views == nil {
		c.Views = map[string]string{}
	}
	if isView {
		c.Views[c.key(name)] = definition
	}
}
