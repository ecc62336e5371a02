package query

import "github.com/cachecanal/cachecanal/canal"

// Plan says how each changed row leads to the parameters of the results that it can affect. It is never modified.
type Plan struct {
	// Sources has, for each parameter, the column whose type it takes. Table is nil if there is none.
	Sources []Source
	// Routes are closed under their hops: if a row on a route changes before it is looked up, its old image starts a
	// route with fewer hops that names all that the look-up would have found through it.
	Routes []*Route
	// Notes are for people: that the result depends on the time, or that an index is missing.
	Notes []string
}

// Source is a column that a parameter is equated with.
type Source struct {
	Table  *canal.Table
	Column *canal.Column
}

// Route leads from a changed row to values of the parameters. One that no step binds is open: it can have any value.
type Route struct {
	// Start is the changed row, and each of Hops a look-up from the step before it.
	Start Step
	Hops  []Step
	// Matters has the columns whose updates count, unless AllMatter.
	Matters   []string
	AllMatter bool
	// OldOnly is set if only a row's old image is followed, so that an insert names nothing.
	OldOnly bool
}

// Step is one row on a route.
type Step struct {
	Table *canal.Table
	// By has, for a hop, its columns that equal the columns From of the step before. Each pair is of one kind and
	// collation, and NULL joins nothing.
	By, From []string
	// Condition, unless nil, is what the row must pass to have any effect.
	Condition *Condition
	// Binds has the parameters that the row gives. A route binds each at most once. NULL names no key.
	Binds []Bind
}

// Bind says that a parameter equals a column, which writes its values as the parameter's [Source] does.
type Bind struct {
	Parameter int
	Column    string
}

// Explain describes the plan in plain words: a line for each route, starting with its table.
func (p *Plan) Explain() []string { return nil }

// Way names the route's hops in a few words, as in "items by product_id, orders by id". It is empty if there are none.
func (r *Route) Way() string { return "" }

// Fingerprint is the same for two plans only if they treat every row alike.
func (p *Plan) Fingerprint() string { return "" }
