package discover

import (
	"encoding/hex"
	"slices"
	"strings"
	"sync"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/invalidator/rules"
)

// binding says which column, through which filters, gives a slot of a shape.
type binding struct {
	position int
	column   *canal.Column
	filters  string
}

func (b binding) String() string { return "{" + b.column.Name + b.filters + "}" }

func (b binding) hashed() bool {
	return strings.Contains(b.filters, "md5") || strings.Contains(b.filters, "sha")
}

// filterChains has a template for each chain of filters, so that values are written by the daemon's own code.
var filterChains sync.Map

// render returns the slot's text for a row.
func (b binding) render(r row) (string, bool) {
	chain, known := filterChains.Load(b.filters)
	if !known {
		chain, _ = rules.ParseTemplate("-{column" + b.filters + "}") // The filters are those that bindings names.
		filterChains.Store(b.filters, chain)
	}
	value, present := r[b.column.Name]
	text, state := chain.(*rules.Template).Render(nil, canal.Row{{State: canal.Known, Text: []byte(value)}})
	if !present || state != canal.Known {
		return "", false
	}
	return string(text[1:]), true
}

// lookupValue returns the column's value for a key. It is not for a hashed binding.
func (b binding) lookupValue(k key) canal.Value {
	text := []byte(k.parts[b.position].text)
	if strings.HasPrefix(b.filters, "|uuid") || strings.HasPrefix(b.filters, "|hex") {
		text, _ = hex.DecodeString(strings.ReplaceAll(string(text), "-", "")) // Other text finds no row.
	}
	return canal.Value{State: canal.Known, Text: text}
}

var hashByDigits = map[int]string{32: "|md5", 40: "|sha1", 64: "|sha256"}

// bindings returns the ways in which a column could give a slot, likeliest first.
func bindings(g group, position int, column *canal.Column) (ways []binding) {
	if strings.ContainsAny(column.Name, "{}|") {
		return nil
	}
	sample, kind := g[0].parts[position], column.Kind()
	spellings := []string{""}
	if column.IgnoresCase() && sample.class != number && sample.class != date {
		// Such a column finds a row under any spelling, so an application that shows only one must be choosing it.
		spellings = []string{"|lower", "|upper", ""}
	} else if kind == canal.KindText {
		spellings = []string{"", "|lower", "|upper"}
	}
	var chains []string
	switch {
	case kind == canal.KindBinary && sample.class == uuid:
		chains = []string{"|uuid", "|uuid|upper", ""}
	case kind == canal.KindBinary && sample.class == digest:
		chains = []string{"|hex", "|hex|upper", ""}
	case kind == canal.KindText, kind == canal.KindBinary && sample.class != number, slices.Contains(classKinds[sample.class], kind):
		chains = slices.Clone(spellings)
	}
	if sample.class == digest && (kind == canal.KindText || kind == canal.KindInteger) {
		for _, spelling := range spellings {
			chains = append(chains, spelling+hashByDigits[len(sample.text)])
		}
	}
	for _, chain := range chains {
		ways = append(ways, binding{position, column, chain})
	}
	return ways
}

// classKinds has the kinds of column, other than text, that give each class.
var classKinds = map[class][]canal.Kind{
	number:  {canal.KindInteger, canal.KindDecimal, canal.KindEnum},
	uuid:    {canal.KindUUID},
	date:    {canal.KindDate},
	anyText: {canal.KindEnum, canal.KindAddress, canal.KindDecimal},
}

// assignments returns each way to give every column of an index a slot of its own. The filters are a first guess.
func assignments(g group, slots []int, f *family, index []string) (ways [][]binding) {
	if len(index) == 0 {
		return [][]binding{nil}
	}
	for i, position := range slots {
		first := bindings(g, position, f.Column(index[0]))
		if len(first) == 0 {
			continue
		}
		for _, rest := range assignments(g, slices.Delete(slices.Clone(slots), i, i+1), f, index[1:]) {
			ways = append(ways, append([]binding{first[0]}, rest...))
		}
	}
	return ways
}

// likeliest returns the first of the ways by which most of the rows give a text that the keys have there.
func likeliest(g group, ways []binding, rows []row) (best binding, hits int) {
	texts := map[string]bool{}
	for _, k := range g {
		texts[k.parts[ways[0].position].text] = true
	}
	best = ways[0]
	for _, way := range ways {
		if n := count(rows, func(r row) bool { text, ok := way.render(r); return ok && texts[text] }); n > hits {
			best, hits = way, n
		}
	}
	return best, hits
}

// gives reports whether a row gives the key's text in all these slots.
func gives(r row, k key, bound ...binding) bool {
	return !slices.ContainsFunc(bound, func(b binding) bool {
		text, ok := b.render(r)
		return !ok || text != k.parts[b.position].text
	})
}
