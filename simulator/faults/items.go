package faults

import (
	"slices"
	"strings"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/invalidator/rules"
	"github.com/cachecanal/cachecanal/invalidator/target"
)

// item is a row, or those that a query reads, and the one cached value that is made from it.
type item struct {
	// target deletes the value. For a tag, the value is in a key of its own that the tag lists.
	target target.Target
	// rule is an index into allRules, each of which has one template.
	rule int
}

var items = [...]item{
	{target.Key("user:1"), 0}, {target.Key("user:2"), 0}, {target.Key("user:3"), 0}, {target.Key("user:4"), 0},
	{target.Field("cart:1", "total"), 1}, {target.Field("cart:2", "total"), 1},
	{target.Tag("list:1"), tagRule}, {target.Tag("list:2"), tagRule},
	{target.Key("page:1"), chainRule}, {target.Key("page:2"), chainRule}, {target.Key("page:3"), chainRule},
	{target.Key("order:1"), lateRule}, {target.Key("order:2"), lateRule},
}

const (
	tagRule = 2
	// chainRule stands for a query rule, of which the core knows only the routes.
	chainRule, firstChainItem = 3, 8
	// lateRule is the last, and some daemons get it only by a reload.
	lateRule = 4
)

var allRules = []rules.Rule{
	{Table: "shop.users", Keys: []string{"user:{id}"}},
	{Table: "shop.carts", HashFields: []rules.HashFieldRule{{Key: "cart:{id}", Field: "total"}}},
	{Table: "shop.lists", Tags: []string{"list:{id}"}, ReadersCheckTags: true},
	{Table: "shop.pages", Keys: []string{"page:{id}"}},
	{Table: "shop.orders", Keys: []string{"order:{id}"}},
}

var fullRules, earlyRules = compile(allRules), compile(allRules[:lateRule])

func compile(list []rules.Rule) *rules.Set {
	var compiled []*rules.CompiledRule
	for _, rule := range list {
		one, err := rule.Compile()
		if err != nil {
			panic(err)
		}
		compiled = append(compiled, one)
	}
	return rules.NewSet(compiled...)
}

// shapesOf says that each key has one integer in it.
func shapesOf(set *rules.Set) rules.Shapes {
	shapes := rules.Shapes{}
	for _, template := range set.Templates {
		shapes[template.ID()] = [][]rules.Shape{{{Kind: canal.KindInteger}}}
	}
	return shapes
}

// ballast is a key so long that a few of them reach the core's bounds on memory. Nothing is cached under it, and
// Redis treats it as it does the first item's key. As the start of a look-up, it leads to itself.
var ballast = target.Key(strings.Repeat("x", 3<<20))

// itemOf returns the index of a target's item. For ballast it returns zero and false.
func itemOf(t target.Target) (int, bool) {
	i := slices.IndexFunc(items[:], func(it item) bool { return it.target == t })
	return max(i, 0), i >= 0
}

// set is a set of small numbers, such as the indexes of items or of masters.
type set uint32

const allItems = set(1<<len(items) - 1)

func only(i int) set         { return 1 << i }
func (s set) has(i int) bool { return s&only(i) != 0 }

func itemsOf(rule int) (s set) {
	for i := range items {
		if items[i].rule == rule {
			s |= only(i)
		}
	}
	return s
}
