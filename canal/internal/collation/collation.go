// Package collation learns from the server which texts it finds equal, and converts legacy character sets.
package collation

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/cachecanal/cachecanal/canal/internal/schema"
)

// There are over a thousand collations, and only the server knows what each finds equal. It gives a text's weights,
// by which it compares. A collation below is what those show of printable ASCII.

// ErrOpaque is wrapped by the error for a collation whose weights do not show which texts are equal.
var ErrOpaque = errors.New("does not weigh a text letter by letter")

const (
	// textsPerQuery keeps a query under the server's limit on columns.
	textsPerQuery = 500
	// maxContractingLetters is twice as many as any language has.
	maxContractingLetters = 40
)

// weights has a text's weights for each level that is compared: letters, accents and case.
type weights [3]string

type collation struct {
	db            *sql.DB
	charset, name string
	levels        int
	// units has the weights of each printable character, and of each contraction: a run that is weighed as one
	// letter, as "ch" is in Czech. longest is the length of the longest.
	units   map[string]weights
	longest int
}

// printable has the lower-case letters before the upper-case ones.
const printable = " abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789!\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~"

func learn(ctx context.Context, db *sql.DB, column *schema.Column) (*collation, error) {
	c := &collation{db: db, charset: column.Charset, name: column.Collation, levels: 1, units: map[string]weights{}, longest: 1}
	// With several levels, a text's weights are not one character's after another's.
	sample, err := c.ask(ctx, []string{"1", "2", "12"})
	if err != nil {
		return nil, err
	} else if sample[0][0]+sample[1][0] != sample[2][0] {
		c.levels = len(weights{})
	}
	characters := strings.Split(printable, "")
	found, err := c.ask(ctx, characters)
	if err != nil {
		return nil, err
	}
	// A character is part of a contraction if it weighs otherwise beside some other.
	probes := make([]string, len(characters))
	for i, character := range characters {
		c.units[character], probes[i] = found[i], character+strings.Join(characters, character)+character
	}
	odd, err := c.mispredicted(ctx, probes)
	if err != nil || len(odd) == 0 {
		return c, err
	}
	if len(odd) <= maxContractingLetters {
		var letters []string
		for probe := range odd {
			letters = append(letters, probe[:1])
		}
		if err := c.learnContractions(ctx, letters); err != nil {
			return nil, err
		}
		if odd, err = c.mispredicted(ctx, probes); err != nil || len(odd) == 0 {
			return c, err
		}
	}
	return nil, fmt.Errorf("the collation %s %w", c.name, ErrOpaque)
}

// learnContractions lengthens those that it has found by one of the letters at a time.
func (c *collation) learnContractions(ctx context.Context, letters []string) error {
	const longestContraction = 5
	for found := letters; len(found) > 0; c.longest++ {
		if c.longest > longestContraction {
			return fmt.Errorf("the collation %s %w", c.name, ErrOpaque)
		}
		var longer []string
		for _, run := range found {
			for _, letter := range letters {
				longer = append(longer, letter+run, run+letter)
			}
		}
		odd, err := c.mispredicted(ctx, slices.Compact(slices.Sorted(slices.Values(longer))))
		if err != nil {
			return err
		}
		maps.Copy(c.units, odd)
		found = slices.Collect(maps.Keys(odd))
	}
	return nil
}

// mispredicted returns the server's weights for those of the texts that the units do not explain.
func (c *collation) mispredicted(ctx context.Context, texts []string) (map[string]weights, error) {
	found, err := c.ask(ctx, texts)
	odd := map[string]weights{}
	for i, actual := range found {
		if predicted, _ := c.predict(texts[i]); predicted != actual {
			odd[texts[i]] = actual
		}
	}
	return odd, err
}

// predict returns a text's weights if it is printable.
func (c *collation) predict(text string) (sum weights, ok bool) {
	var levels [len(sum)]strings.Builder
	for text != "" {
		length := min(c.longest, len(text))
		unit, known := c.units[text[:length]]
		for ; !known; unit, known = c.units[text[:length]] {
			length--
			if length == 0 {
				return sum, false
			}
		}
		for level := range c.levels {
			levels[level].WriteString(unit[level])
		}
		text = text[length:]
	}
	for level := range levels {
		sum[level] = levels[level].String()
	}
	return sum, true
}

// ask returns the server's weights for each text.
func (c *collation) ask(ctx context.Context, texts []string) (all []weights, err error) {
	for chunk := range slices.Chunk(texts, textsPerQuery) {
		var terms []string
		for _, text := range chunk {
			for level := range c.levels {
				clause := ""
				if c.levels > 1 {
					clause = fmt.Sprintf(" /*M! LEVEL %d */", level+1)
				}
				terms = append(terms, "WEIGHT_STRING("+collated(text, c.charset, c.name)+clause+")w")
			}
		}
		answers, pointers := make([]string, len(terms)), make([]any, len(terms))
		for i := range answers {
			pointers[i] = &answers[i]
		}
		if err := c.db.QueryRowContext(ctx, "SELECT "+strings.Join(terms, ",")).Scan(pointers...); err != nil {
			return nil, fmt.Errorf("compare text under %s: %w", c.name, err)
		}
		for levels := range slices.Chunk(answers, c.levels) {
			var w weights
			copy(w[:], levels)
			if c.levels > 1 && w[0] == w[1] {
				w = splitLevels(w[0])
			}
			all = append(all, w)
		}
	}
	return all, nil
}

// splitLevels is for MySQL, which gives all levels at once, as 16-bit weights with a zero between them.
func splitLevels(all string) (w weights) {
	level := 0
	for i := 0; i+2 <= len(all) && level < len(w); i += 2 {
		if all[i:i+2] == "\x00\x00" {
			level++
		} else {
			w[level] += all[i : i+2]
		}
	}
	return w
}

func collated(text, charset, collation string) string {
	return fmt.Sprintf("CONVERT(_utf8mb4 X'%x' USING %s) COLLATE %s", text, schema.QuoteName(charset), schema.QuoteName(collation))
}

// TellsLabelsApart reports whether the collation of an ENUM or a SET finds no two of its values equal. Only a strict
// sql_mode refuses a column for which it does.
func TellsLabelsApart(ctx context.Context, db *sql.DB, column *schema.Column) (bool, error) {
	if !column.ComparesLoosely() {
		return true, nil
	}
	var terms []string
	for _, label := range slices.Compact(slices.Sorted(slices.Values(append(slices.Clip(column.Labels), "")))) {
		terms = append(terms, "SELECT "+collated(label, column.Charset, column.Collation)+" label")
	}
	var distinct int
	err := db.QueryRowContext(ctx, "SELECT COUNT(DISTINCT label) FROM ("+strings.Join(terms, " UNION ALL ")+") labels").Scan(&distinct)
	return distinct == len(terms), err
}
