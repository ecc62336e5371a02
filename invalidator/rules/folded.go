package rules

import (
	"strings"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/internal/mark"
	"github.com/cachecanal/cachecanal/invalidator/target"
)

// Fold reads a key in any spelling, which must be one of the template's. It appends the sums of its other spellings,
// and those of them that are in their folded form. These are deleted whether or not they exist, so nobody has to
// remember them. It fails if there are too many.
func (r *Resolver) Fold(spelled target.Target, sums []Sum, keys []target.Target) (_ []Sum, _ []target.Target, ok bool) {
	t, key, values := r.Template, spelled.Key(), spelled.Field()[codeLength:]
	add := func(folded string) {
		if folded != key && t.mayDelete(folded) {
			keys = append(keys, target.Key(folded))
		}
	}
	if t.showsValue() {
		suffix := t.Placeholders[0].suffix
		value := key[len(t.Prefix) : len(key)-len(suffix)]
		if folded, plain := r.foldPlain(0, value); plain {
			if folded != value {
				add(t.Prefix + folded + suffix)
			}
			return append(sums, Sum(0).add(folded)), keys, true
		}
		values = string(appendValue(nil, canal.Known, []byte(value)))
	}
	var room [256]byte
	if folded, sum, plain := r.appendFolded(room[:0], values); plain {
		if string(folded) != key {
			add(string(folded))
		}
		return append(sums, sum), keys, true
	}
	p := r.pattern(r.textsOf(values))
	if !p.Mask.OnlySpellings() {
		return sums, keys, false
	}
	for _, folded := range combine(p.texts) {
		texts := make([][]byte, len(folded))
		for i := range texts {
			texts[i] = r.inKey(i, folded[i])
		}
		add(t.join(texts))
		sums = append(sums, sumOf(folded))
	}
	return sums, keys, true
}

func (t *Template) mayDelete(key string) bool {
	return !strings.HasPrefix(key, mark.Prefix) && !t.Rule.Excludes(key)
}

// appendFolded appends the folded key of a field's values, if they are plain.
func (r *Resolver) appendFolded(key []byte, values string) (_ []byte, sum Sum, plain bool) {
	key = append(key, r.Template.Prefix...)
	for i := range r.Template.Placeholders {
		state, text, rest, _ := cutValue(values)
		if text, plain = r.foldPlain(i, text); !plain || state != canal.Known {
			return nil, 0, false
		}
		key, sum, values = append(append(key, text...), r.Template.Placeholders[i].suffix...), sum.add(text), rest
	}
	return key, sum, true
}

// Spellings returns the pattern of the keys that have a sum from [Resolver.Fold], and are not in their folded form.
func (r *Resolver) Spellings(sum Sum) *Pattern {
	return &Pattern{Resolver: r, Mask: r.closed, sum: sum}
}

// isFolded reports whether a key with this after its prefix is certainly in its folded form, however it divides.
func (r *Resolver) isFolded(rest string) bool {
	for i, folding := range r.foldings {
		if folding == nil {
			continue
		}
		if folded, plain := r.foldPlain(i, rest); !plain || folded != rest || strings.Contains(rest, " ") {
			return false
		}
	}
	return true
}
