package faults

import (
	"slices"

	"github.com/cachecanal/cachecanal/invalidator/rules"
)

// The query rule's keys are made from a chain of tables. A row's up joins the down of the table before it, and the first
// table's up is a key's number. So a changed row is as many hops from its keys as there are tables before its own.

const (
	chainTables = 4
	// chainWidth is the number of keys, of each table's rows, and of the values that a link can have.
	chainWidth = 3
	// gone is the up of a row that has been deleted.
	gone = -1
)

type row struct{ up, down int8 }

type chain [chainTables][chainWidth]row

// edit is a change to one row of the chain. If its links stay, another column has changed.
type edit struct {
	table         int
	before, after row
}

// routesOf returns each table's route. The first has no hops.
func routesOf(set *rules.Set) (routes [chainTables]*rules.Route) {
	for table := range routes {
		routes[table] = &rules.Route{Rule: set.List[chainRule], Hops: table}
	}
	return routes
}

// straightChain gives each key one row of each table.
func straightChain() (c chain) {
	for table := range c {
		for i := range c[table] {
			c[table][i] = row{int8(i), int8(i)}
		}
	}
	return c
}

// ups returns the links by which the edit's old and new row lead towards the keys.
func (e *edit) ups() (ups set) {
	for _, r := range [...]row{e.before, e.after} {
		if r.up != gone {
			ups |= only(int(r.up))
		}
	}
	return ups
}

// lookUp returns the items that some of a table's ups lead to.
func (c *chain) lookUp(table int, ups set) set {
	for _, rows := range slices.Backward(c[:table]) {
		downs := ups
		ups = 0
		for _, r := range rows {
			if r.up != gone && downs.has(int(r.down)) {
				ups |= only(int(r.up))
			}
		}
	}
	return ups << firstChainItem
}

func (db *database) lastChain() chain { return db.changes[len(db.changes)-1].chain }

// editRow commits a change to a row.
func (w *world) editRow(table, index int, after row) *change {
	rows := w.db.lastChain()
	e := &edit{table, rows[table][index], after}
	c := &change{items: rows.lookUp(table, e.ups()), edit: e}
	w.commit(c)
	c.chain[table][index] = after
	for i := range items {
		if c.items.has(i) && e.before != after {
			w.db.moved[i] = c
		}
	}
	return c
}

// editChain changes the content of one of the rows that a key began with. It first puts most of those back as they were,
// or the chain would soon lead nowhere.
func (w *world) editChain(index int) {
	first := row{int8(index), int8(index)}
	for table, rows := range w.db.lastChain() {
		if rows[index] != first && !w.oneIn(4) {
			w.editRow(table, index, first)
		}
	}
	table := pick(&w.clock, chainTables-1, w.IntN(chainTables))
	r := w.db.lastChain()[table][index]
	w.editRow(table, index, pick(&w.clock, r, r, r, w.moved(r)))
}

// moved returns the row deleted, or with another value for one of its links.
func (w *world) moved(r row) row {
	other := int8(w.IntN(chainWidth))
	return pick(&w.clock, row{gone, r.down}, row{other, r.down}, row{r.up, other})
}

// cutWay moves a link that a look-up is about to follow. It returns nil if there is none.
func (w *world) cutWay(table int, ups set) *change {
	rows := w.db.lastChain()[table-1]
	index := slices.IndexFunc(rows[:], func(r row) bool { return r.up != gone && ups.has(int(r.down)) })
	switch {
	case index < 0:
		return nil
	case table > 1 && w.oneIn(4):
		return w.cutWay(table-1, only(int(rows[index].up)))
	}
	return w.editRow(table-1, index, w.moved(rows[index]))
}

// loseEdits takes the chain's edits out of the changes from a position on, unless a daemon has been handed one. The new
// log has empty changes in their place, so nothing will ever name the keys whose links they moved.
func (db *database) loseEdits(from int) {
	lost := db.changes[from:]
	if slices.ContainsFunc(lost, (*change).wasHanded) {
		return
	}
	for _, c := range lost {
		c.chain = db.changes[from-1].chain
		if c.edit == nil {
			continue
		}
		c.edit, c.items = nil, 0
		for i := range db.history {
			db.history[i] = slices.DeleteFunc(db.history[i], func(other *change) bool { return other == c })
		}
	}
}
