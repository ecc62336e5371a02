package collation

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"

	"github.com/cachecanal/cachecanal/canal/internal/schema"
)

const (
	lastOfBasicPlane = 0xffff
	// farCharacter and the next are two ideographs past the basic plane.
	farCharacter = '\U00020000'
)

// Folding gives one text for all those that a collation finds equal. It can be shared between goroutines.
type Folding struct {
	// Pads is set if spaces at the end do not count.
	Pads bool
	// ASCII lists printable characters and runs of them, each followed by its folded text.
	ASCII []string

	// asciiReplacer has only the pairs of ASCII, and is many times faster.
	replacer, asciiReplacer *strings.Replacer
	// narrow is set if all characters past the basic plane are equal.
	narrow bool
	kept   [256]bool
}

// NewFolding returns a folding that replaces each of these texts with the one after it. The longest must come first.
func NewFolding(pads bool, pairs []string) *Folding {
	f := &Folding{Pads: pads, replacer: strings.NewReplacer(pairs...)}
	for _, c := range []byte(printable) {
		f.kept[c] = true
	}
	for pair := range slices.Chunk(pairs, 2) {
		if isPrintable(pair[0]) {
			f.ASCII = append(f.ASCII, pair...)
		}
	}
	f.asciiReplacer = strings.NewReplacer(f.ASCII...)
	// Leaving one character of a run out is enough, and the shortest come last.
	for i := len(f.ASCII) - 2; i >= 0; i -= 2 {
		if f.keepsAll(f.ASCII[i]) {
			f.kept[f.ASCII[i][0]] = false
		}
	}
	return f
}

// Keeps reports whether the character is one of some printable ones, of which folding changes no run.
func (f *Folding) Keeps(c byte) bool { return f.kept[c] }

func (f *Folding) keepsAll(text string) bool {
	for i := range len(text) {
		if !f.kept[text[i]] {
			return false
		}
	}
	return true
}

func isPrintable(text string) bool {
	for i := range len(text) {
		if text[i] < ' ' || text[i] > '~' {
			return false
		}
	}
	return true
}

// Fold returns the folded text, which is in lower case and has no accents wherever the collation ignores those.
func (f *Folding) Fold(text string) string {
	if f.keepsAll(text) && !strings.HasSuffix(text, " ") {
		return text
	}
	if f.narrow && utf8.ValidString(text) {
		text = strings.Map(func(r rune) rune {
			if r > lastOfBasicPlane {
				return farCharacter
			}
			return r
		}, text)
	}
	if isPrintable(text) {
		text = f.asciiReplacer.Replace(text)
	} else {
		text = f.replacer.Replace(text)
	}
	// Composing again keeps ordinary text, such as Korean, as it is.
	text = norm.NFC.String(text)
	if f.Pads {
		return strings.TrimRight(text, " ")
	}
	return text
}

// LearnFolding asks the server for the weights of every character under a text column's collation.
func LearnFolding(ctx context.Context, db *sql.DB, column *schema.Column) (*Folding, error) {
	equal := func(a, b string) string {
		return collated(a, column.Charset, column.Collation) + "=" + collated(b, column.Charset, column.Collation)
	}
	var pads, narrow bool
	err := db.QueryRowContext(ctx, "SELECT "+equal("a", "a ")+","+equal(string(farCharacter), string(farCharacter+1))).Scan(&pads, &narrow)
	if err != nil {
		return nil, fmt.Errorf("compare text under %s: %w", column.Collation, err)
	}
	if !column.ComparesLoosely() {
		return NewFolding(pads, nil), nil
	}
	c, err := learn(ctx, db, column)
	if errors.Is(err, ErrOpaque) { // Those two Czech collations tell all letters apart.
		return NewFolding(pads, nil), nil
	} else if err != nil {
		return nil, err
	}
	if err := c.learnCharacters(ctx, narrow); err != nil {
		return nil, err
	}
	if strings.HasSuffix(c.name, "_ai_cs") { // Its weights for case show accents too, which it does not compare.
		for unit, w := range c.units {
			c.units[unit] = weights{w[0]}
		}
	}
	f := NewFolding(pads, c.foldUnits())
	f.narrow = narrow
	return f, nil
}

// learnCharacters adds the characters past ASCII to the units, and the accented letters that are contractions when
// they are written in parts.
func (c *collation) learnCharacters(ctx context.Context, narrow bool) error {
	texts := []string{string(farCharacter)}
	inParts := []string{"l·", "L·", "l\u0387", "L\u0387"} // Catalan has a dot between two letters.
	for r := range rune(unicode.MaxRune) {
		text := string(r)
		// An ideograph equals only its compatibility forms, and those bring it in.
		if narrow && r > lastOfBasicPlane || !unicode.In(r, unicode.L, unicode.M, unicode.N, unicode.P, unicode.S, unicode.Z, unicode.Cc, unicode.Cf) ||
			unicode.Is(unicode.Unified_Ideograph, r) {
			continue
		}
		texts = append(append(texts, text), strings.Split(norm.NFKD.String(text), "")...)
		if parts := norm.NFD.String(text); utf8.RuneCountInString(parts) > 1 && !unicode.Is(unicode.Hangul, r) {
			inParts = append(inParts, parts)
		}
	}
	slices.Sort(texts)
	texts = slices.Compact(texts)
	found, err := c.ask(ctx, texts)
	if err != nil {
		return err
	}
	for i, text := range texts {
		c.units[text] = found[i]
	}
	c.longest = max(c.longest, utf8.UTFMax)
	contractions, err := c.mispredicted(ctx, inParts)
	maps.Copy(c.units, contractions)
	return err
}

// foldUnits returns the units that folding changes, the longest first, each followed by its folded text.
func (c *collation) foldUnits() (pairs []string) {
	units := slices.SortedFunc(maps.Keys(c.units), func(a, b string) int { return cmp.Or(len(b)-len(a), strings.Compare(a, b)) })
	plainest := map[weights]string{}
	for _, unit := range units {
		if have, ok := plainest[c.units[unit]]; !ok || cmp.Or(oddness(unit)-oddness(have), strings.Compare(unit, have)) < 0 {
			plainest[c.units[unit]] = unit
		}
	}
	letters := letterIndex{}
	for _, unit := range slices.Sorted(maps.Values(plainest)) {
		if w := c.units[unit]; w != (weights{}) {
			letters[w[0]] = append(letters[w[0]], letter{unit, w})
		}
	}
	for _, unit := range units {
		if folded, _ := letters.write(c.units[unit]); folded != unit {
			pairs = append(pairs, unit, folded)
		}
	}
	return pairs
}

// oddness is least for the one among equal units that keys are likeliest to have.
func oddness(unit string) (score int) {
	for _, odd := range [...]bool{strings.Trim(unit, printable) != "", !norm.NFKC.IsNormalString(unit), unit != strings.ToLower(unit), !norm.NFD.IsNormalString(unit)} {
		score *= 2
		if odd {
			score++
		}
	}
	return score
}

// letterIndex has one unit for each set of weights, by the weights of the first level.
type letterIndex map[string][]letter

// write returns the shortest letters that together have these weights, so that ß gives what ss does.
func (x letterIndex) write(w weights) (text string, ok bool) {
	if w == (weights{}) {
		return "", true
	}
	whole := ""
	for length := min(1, len(w[0])); length <= len(w[0]); length++ {
		for _, first := range x[w[0][:length]] {
			if first.weights == w {
				whole = first.text
			} else if rest, fits := w.cut(&first.weights, &weights{}); fits {
				if after, ok := x.write(rest); ok {
					return first.text + after, true
				}
			}
		}
	}
	return whole, whole != ""
}
