package collation

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"

	"github.com/cachecanal/cachecanal/canal/internal/schema"
)

// maxEquals bounds the plain texts that equal one value. Only contractions make more than one: "ccs" is "cscs" in
// Hungarian.
const maxEquals = 256

// Alphabet is some ASCII characters that a column's collation tells apart. A text of only those, with no space at its
// end, is plain. It can be shared between goroutines.
type Alphabet struct {
	// Characters lists them.
	Characters string

	collation *collation
	// letters are the plain units.
	letters []letter
	// standIns has, where there are no contractions, the character that each one is equal to, or zero.
	standIns [256]byte
}

type letter struct {
	text    string
	weights weights
}

// NewAlphabet returns that of a text column, from the characters that are wanted. Of two that are equal it takes the
// lower-case one. The error may wrap [ErrOpaque].
func NewAlphabet(ctx context.Context, db *sql.DB, column *schema.Column, wanted func(byte) bool) (*Alphabet, error) {
	c, err := learn(ctx, db, column)
	if err != nil {
		return nil, err
	}
	a, taken := &Alphabet{collation: c}, map[weights]byte{}
	for _, character := range []byte(printable) {
		if w := c.units[string(character)]; wanted(character) && w[0] != "" && taken[w] == 0 {
			taken[w], a.Characters = character, a.Characters+string(character)
		}
	}
	for unit, w := range c.units {
		if strings.Trim(unit, a.Characters) == "" {
			a.letters = append(a.letters, letter{unit, w})
		}
		if len(c.units) == len(printable) {
			a.standIns[unit[0]] = taken[w]
		}
	}
	return a, nil
}

// Equals returns, for each value, all the plain texts that the collation finds equal to it, and sometimes more. It
// asks the server about those that are not printable ASCII.
func (a *Alphabet) Equals(ctx context.Context, values []string) ([][]string, error) {
	equals, weighed := make([][]string, len(values)), map[int]weights{}
	var asked []string
	var askedAt []int
	for i, value := range values {
		if a.collation.name == "tis620_thai_nopad_ci" { // It compares only as far as a zero byte, whatever the weights say.
			value, _, _ = strings.Cut(value, "\x00")
		}
		if plain, ok := a.substitute(value); ok {
			equals[i] = []string{plain}
		} else if w, ok := a.collation.predict(value); ok {
			weighed[i] = w
		} else {
			asked, askedAt = append(asked, value), append(askedAt, i)
		}
	}
	answers, err := a.collation.ask(ctx, asked)
	if err != nil {
		return nil, err
	}
	for i, w := range answers {
		weighed[askedAt[i]] = w
	}
	for i, w := range weighed {
		if equals[i], err = a.spell(w); err != nil {
			return nil, err
		}
	}
	return equals, nil
}

func (a *Alphabet) substitute(value string) (string, bool) {
	plain := []byte(value)
	for i, character := range plain {
		if plain[i] = a.standIns[character]; plain[i] == 0 {
			return "", false
		}
	}
	return strings.TrimRight(string(plain), " "), true
}

// spell returns the runs of letters that have these weights. Each level counts as going on with the weights of
// spaces, as it does under PAD SPACE.
func (a *Alphabet) spell(all weights) (texts []string, err error) {
	space := a.collation.units[" "]
	for level, pad := range space {
		for pad != "" && strings.HasSuffix(all[level], pad) {
			all[level] = strings.TrimSuffix(all[level], pad)
		}
	}
	type start struct {
		text string
		rest weights
	}
	open := []start{{"", all}}
	for steps := maxEquals * (len(all[0]) + 1); len(open) > 0; steps-- {
		if steps == 0 || len(texts) > maxEquals {
			return nil, fmt.Errorf("under the collation %s, a value has more than %d spellings; "+
				"fix: give the column a collation that is not for one language", a.collation.name, maxEquals)
		}
		from := open[len(open)-1]
		open = open[:len(open)-1]
		if from.rest == (weights{}) {
			texts = append(texts, from.text)
		}
		for i := 0; i < len(a.letters) && from.rest[0] != ""; i++ {
			if rest, ok := from.rest.cut(&a.letters[i].weights, &space); ok {
				open = append(open, start{from.text + a.letters[i].text, rest})
			}
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(texts))), nil
}

// cut returns what follows a letter's weights, if those come first.
func (w weights) cut(first, space *weights) (rest weights, ok bool) {
	for level, text := range w {
		for len(text) < len(first[level]) && space[level] != "" {
			text += space[level]
		}
		if rest[level], ok = strings.CutPrefix(text, first[level]); !ok {
			return rest, false
		}
	}
	return rest, true
}
