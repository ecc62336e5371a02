package names

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/cachecanal/cachecanal/invalidator/redisstore"
	"github.com/cachecanal/cachecanal/invalidator/rules"
	"github.com/cachecanal/cachecanal/invalidator/target"
)

const (
	// maxOwed bounds the sums that wait, of all templates together, to about 40 MB. Past it, spellings are skipped.
	maxOwed = 1_000_000
	// learnWait is how long after a start deletes wait for the collations. A backlog would pile up meanwhile.
	learnWait = 3 * time.Second
)

// spellings is one deletion's work on the keys of one template that are not in their folded form.
type spellings struct {
	// late is the target that stands for it if it is not done.
	late target.Target
	sums []rules.Sum
	// origins has the target of each sum. It is nil for sums that were owed, which are those up to a serial.
	origins []int32
	serial  uint64
}

// owed has the sums whose deletes have had to be left, as while a master is scanned or down. However many rows change
// meanwhile, the caller keeps only one target for each template.
type owed struct {
	mu sync.Mutex
	// sums is by the templates' codes, and has the serial of each sum's last adding.
	sums   map[string]map[rules.Sum]uint64
	serial uint64
}

// add reports whether there was room.
func (o *owed) add(s *spellings) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	code, room := rules.CodeOf(s.late), maxOwed
	for _, sums := range o.sums {
		room -= len(sums)
	}
	if len(s.sums) > room {
		return false
	}
	if o.sums[code] == nil {
		o.sums[code] = map[rules.Sum]uint64{}
	}
	o.serial++
	for _, sum := range s.sums {
		o.sums[code][sum] = o.serial
	}
	return true
}

func (o *owed) list(late target.Target) *spellings {
	o.mu.Lock()
	defer o.mu.Unlock()
	return &spellings{late: late, sums: slices.Collect(maps.Keys(o.sums[rules.CodeOf(late)])), serial: o.serial}
}

// remove takes what list gave. A sum that has been added again since then stays.
func (o *owed) remove(s *spellings) {
	o.mu.Lock()
	defer o.mu.Unlock()
	code := rules.CodeOf(s.late)
	maps.DeleteFunc(o.sums[code], func(_ rules.Sum, serial uint64) bool { return serial <= s.serial })
	if len(o.sums[code]) == 0 {
		delete(o.sums, code) // A map keeps its memory.
	}
}

// fold deletes the folded forms of the keys in any spelling. It returns the indexes with one for each template's
// spellings in the place of those keys.
func (d *deletion) fold(ctx context.Context, w *watch, indexes []int32) []int32 {
	var rest, origins []int32
	var keys []target.Target
	byTemplate := map[*followedTemplate]*spellings{}
	var code string
	var followed *followedTemplate
	var s *spellings
	for i, index := range indexes {
		var t target.Target
		if int(index) < len(d.targets) {
			t = d.targets[index]
		}
		if t.Kind == target.LateSpellings && d.spellings[index] == nil {
			d.spellings[index] = d.owed.list(t)
		} else if t.Kind == target.AnySpelling && rules.CodeOf(t) != code {
			w.awaitLearnt(ctx)
			code = rules.CodeOf(t)
			followed = w.template(code)
			s = byTemplate[followed]
		}
		if t.Kind != target.AnySpelling || followed == nil {
			rest = append(rest, index)
			continue
		}
		if s == nil {
			room, own := (len(indexes)-i)/(len(byTemplate)+1), int32(len(d.targets)+len(d.spellings))
			s = &spellings{late: followed.LateSpellings(), sums: make([]rules.Sum, 0, room), origins: make([]int32, 0, room)}
			byTemplate[followed], d.spellings[own], rest = s, s, append(rest, own)
		}
		for _, resolver := range followed.resolvers {
			var ok bool
			s.sums, keys, ok = resolver.Fold(t, s.sums, keys)
			d.SkippedSpellings = d.SkippedSpellings || !ok
		}
		if len(keys) > 0 && origins == nil { // Where one row is not folded, most are not.
			keys, origins = slices.Grow(keys, len(indexes)-i), make([]int32, 0, len(indexes)-i)
		}
		s.origins, origins = extend(s.origins, len(s.sums), index), extend(origins, len(keys), index)
	}
	failures, _ := d.Cache.DeleteWith(ctx, keys, redisstore.DeleteOptions{SkipDown: d.skipDown})
	d.Failures = append(d.Failures, failures...)
	if len(failures) == 0 && len(keys) > 0 {
		d.Found, d.FoundBy = append(keys, d.Found...), append(origins, d.FoundBy...)
	}
	return rest
}

func extend(list []int32, length int, with int32) []int32 {
	for len(list) < length {
		list = append(list, with)
	}
	return list
}

func (w *watch) awaitLearnt(ctx context.Context) {
	if w != nil && !w.isLearnt() {
		select {
		case <-w.learnt:
		case <-ctx.Done():
		case <-time.After(time.Until(w.began.Add(learnWait))):
		}
	}
}

// settle notes which spellings are owed, now that the deletion has ended.
func (d *deletion) settle() {
	for _, s := range d.spellings {
		hasIt := func(f target.Failure) bool { return slices.Contains(f.Targets, s.late) }
		switch done := !slices.Contains(d.Unfinished, s.late) && !slices.ContainsFunc(d.Failures, hasIt); {
		case done && s.origins == nil:
			d.owed.remove(s)
		case !done && s.origins != nil && !d.owed.add(s):
			d.SkippedSpellings = true
		}
	}
}

// resolveSpellings is resolve for all the sums that the pattern stands for. Most have no key.
func (s *share) resolveSpellings(ctx context.Context, all pattern) bool {
	work := s.spellings[all.index]
	for from := 0; from < len(work.sums); from += namesPerPage {
		for _, i := range s.session.named(all, work.sums[from:min(from+namesPerPage, len(work.sums))]) {
			p := pattern{all.Spellings(work.sums[from+i]), all.index, all.index}
			if work.origins != nil {
				p.origin = work.origins[from+i]
			}
			if !s.resolve(ctx, p) {
				return false
			}
		}
	}
	return true
}

// named returns the places of the sums that may have keys.
func (s *session) named(p pattern, sums []rules.Sum) (places []int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	t := s.tables[p.Resolver]
	g := t.groupings[p.Mask]
	unknown := !t.complete || !t.has(p.Mask) || g.hasPrefix(groupPrefix(rules.Tangled))
	if !unknown && g.count == 0 {
		return nil
	}
	for i, sum := range sums {
		if unknown || g.hasPrefix(groupPrefix(sum.Group())) {
			places = append(places, i)
		}
	}
	return places
}
