package audit

import (
	"cmp"
	"hash/maphash"
	"maps"
	"math"
	"math/bits"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/report/internal/decode"
)

// One value cannot show whether it is stale or derived. A template's keys can, since one piece of code fills them all:
// a part that is derived differs in nearly every key, and one that is copied agrees in some.

const (
	// A part is taken to be derived once it differs in fewestAgainst keys, and in outweighs times as many as it agrees in.
	fewestAgainst, outweighs = 3, 20
	// maxParts bounds the parts that are remembered for a template, and maxWitnesses the keys for each.
	maxParts, maxWitnesses = 256, 256
)

// claim says what a difference, or an agreement, rests on. The zero claim needs no witness.
type claim struct {
	// part is the same for the same piece of each key's value.
	part  string
	class class
	// guess is set if the part counts only where it agrees in as many keys as it differs in.
	guess bool
	// length is that of a list. One that mayBePage counts only if a longer one has agreed.
	length    int
	mayBePage bool
}

// class sorts the database's values. Many derived values equal their source at 0 and 1, and only differ at NULL.
type class uint8

const (
	anyValue class = iota
	smallValue
	nullValue
)

func classOf(stored canal.Value) class {
	switch number, isNumber := canonicalNumber(string(stored.Text)); {
	case stored.State == canal.Null:
		return nullValue
	case len(stored.Text) == 0, isNumber && (number.digits == "" || number.digits == "1" && number.exponent == 0):
		return smallValue
	}
	return anyValue
}

// witnesses remembers how the parts of one template's values have compared. It can be shared between goroutines.
type witnesses struct {
	mu    sync.Mutex
	parts map[string]*[nullValue + 1]testimony
}

// testimony is an even sample of the keys that have one part. A key that is looked at again counts once.
type testimony struct {
	// keys says, by its hash, whether a key has ever agreed. It has only hashes that start with this many zeros.
	keys    map[uint64]bool
	zeros   int
	longest int
}

func (t *testimony) add(key string, c claim, agrees bool) {
	if agrees {
		t.longest = max(t.longest, c.length)
	}
	hash := maphash.String(markSeed, key)
	if bits.LeadingZeros64(hash) < t.zeros {
		return
	}
	if t.keys == nil {
		t.keys = map[uint64]bool{}
	}
	t.keys[hash] = t.keys[hash] || agrees
	if len(t.keys) > maxWitnesses {
		t.zeros++
		maps.DeleteFunc(t.keys, func(hash uint64, _ bool) bool { return bits.LeadingZeros64(hash) < t.zeros })
	}
}

// count adds estimates of all the keys.
func (t *testimony) count(agree, differ *int) {
	for _, agreed := range t.keys {
		if agreed {
			*agree += 1 << t.zeros
		} else {
			*differ += 1 << t.zeros
		}
	}
}

// weigh learns from a batch, and then withdraws the differences that may come from deriving.
func (w *witnesses) weigh(questions []*question) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, q := range questions {
		for _, c := range q.agreed {
			w.add(q.entry.Key(), c, true)
		}
		for _, d := range q.wrong {
			w.add(q.entry.Key(), d.claim, false)
		}
	}
	for _, q := range questions {
		q.wrong = slices.DeleteFunc(q.wrong, func(d Difference) bool {
			reason := w.objection(d)
			q.reason = cmp.Or(q.reason, reason)
			return reason != ""
		})
	}
}

func (w *witnesses) add(key string, c claim, agrees bool) {
	if w.parts == nil {
		w.parts = map[string]*[nullValue + 1]testimony{}
	}
	if c.part != "" && w.parts[c.part] == nil && len(w.parts) < maxParts {
		w.parts[c.part] = &[nullValue + 1]testimony{}
	}
	if classes := w.parts[c.part]; classes != nil {
		classes[c.class].add(key, c, agrees)
	}
}

// objection returns why a difference does not count, or nothing.
func (w *witnesses) objection(d Difference) (reason string) {
	classes := w.parts[d.part]
	if d.part == "" {
		return ""
	} else if classes == nil { // Its name may be data, which no reason holds.
		return reasonDerived
	}
	var agree, differ int
	classes[d.class].count(&agree, &differ)
	if d.class == smallValue {
		classes[anyValue].count(&agree, &differ)
	}
	switch {
	case d.mayBePage && classes[anyValue].longest <= d.length:
		return reasonPage
	case d.guess && (agree == 0 || agree < differ), differ >= fewestAgainst && differ >= outweighs*agree:
		return reasonNoWitness(shorten(d.Field))
	}
	return ""
}

// addDifference is [answer.add] that also says, for a query rule, what a difference rests on.
func (q *question) addDifference(to *answer, cached decode.Field, column *canal.Column, stored canal.Value) {
	before := len(to.wrong)
	to.add(q.comparer, cached, column, stored)
	if len(to.wrong) == before || !q.ownQueries() {
		return
	}
	if isRendering(column, cached.Value, string(stored.Text)) {
		to.wrong, to.reason = to.wrong[:before], cmp.Or(to.reason, reasonDerived)
		return
	}
	to.wrong[before].claim = claim{part: cached.Name, class: classOf(stored), guess: resembles(cached.Text, string(stored.Text))}
}

var (
	markup   = regexp.MustCompile(`</?[a-zA-Z][^<>]*>|&#?\w+;`)
	ellipsis = regexp.MustCompile(`\s*(\.\.\.|…)$`)
)

// isRendering reports whether a value that differs is in a form that often leaves other values as they are, so that
// those would be false witnesses: escaped, shortened, encoded, rounded, made a truth value, or joined in another order.
func isRendering(column *canal.Column, cached decode.Value, stored string) bool {
	if column.Kind() == canal.KindText {
		start := ellipsis.ReplaceAllString(cached.Text, "")
		members := func(text string) []string { return slices.Sorted(strings.SplitSeq(text, ",")) }
		encoding := decode.Encoding(cached.Text)
		return markup.MatchString(cached.Text) && !markup.MatchString(stored) ||
			start != cached.Text && strings.HasPrefix(stored, start) ||
			encoding != "text" && encoding != "number" && encoding != decode.Encoding(stored) ||
			slices.Equal(members(cached.Text), members(stored))
	}
	if cached.Text == "true" && stored != "0" {
		return true
	}
	// An amount has two decimals. More come from a division, as in an average.
	_, decimals, _ := strings.Cut(stored, ".")
	_, shown, _ := strings.Cut(cached.Text, ".")
	a, errA := strconv.ParseFloat(cached.Text, 64)
	b, errB := strconv.ParseFloat(stored, 64)
	return errA == nil && errB == nil && len(decimals) > 2 && math.Abs(a-b) <= 0.5001*math.Pow10(-min(len(decimals), len(shown)))
}

// resembles reports whether a value may be the stored one in another case, inside other text, or in another unit.
func resembles(cached, stored string) bool {
	if a, isNumber := canonicalNumber(cached); isNumber {
		b, _ := canonicalNumber(stored)
		return a.digits == b.digits
	}
	return stored != "" && strings.Contains(strings.ToLower(cached), strings.ToLower(stored))
}
