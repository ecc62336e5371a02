package names

import (
	"encoding/binary"

	"github.com/cachecanal/cachecanal/invalidator/rules"
)

// groupBytes is the length of the group at the start of a grouping's entry. The key follows, without its prefix.
const groupBytes = 4

// table has the names of one template's keys on one master. Its session's lock guards it.
type table struct {
	*rules.Resolver
	// base is the mask of the grouping that has every name. The others are made from it when they are first needed.
	base      rules.Mask
	groupings map[rules.Mask]*grouping
	// complete is set once a scan has filled it. overflowed is set from when it was emptied for the sake of the memory
	// bound until it is complete again.
	complete, overflowed, scanning bool
	// pruneFrom is the entry of the base that is next to be checked.
	pruneFrom string
	// credit is how many more names than usual to check next, and unchecked how many to check before resting.
	credit, unchecked int
}

// grouping has names by their groups under one mask.
type grouping struct {
	set
	// copyFrom is the entry of the base that is next to be copied, until built is set.
	copyFrom string
	built    bool
}

// begin makes the table take names, starting with none.
func (t *table) begin() {
	t.groupings, t.complete = map[rules.Mask]*grouping{t.base: {}}, false
}

// drop frees the table's memory, and makes it take no names.
func (t *table) drop() { t.groupings, t.complete, t.overflowed = nil, false, true }

func groupPrefix(group rules.Group) string {
	return string(binary.BigEndian.AppendUint32(make([]byte, 0, groupBytes), uint32(group)))
}

func (t *table) entry(group rules.Group, key string) string {
	return groupPrefix(group) + key[len(t.Template.Prefix):]
}

func (t *table) keyOf(entry string) string { return t.Template.Prefix + entry[groupBytes:] }

// add reports whether the key is the template's, and new.
func (t *table) add(key string) (added bool) {
	for mask, g := range t.groupings {
		added = t.addTo(g, mask, key) || added
	}
	return added
}

func (t *table) addTo(g *grouping, mask rules.Mask, key string) (added bool) {
	for _, group := range t.Groups(key, mask) {
		added = g.add(t.entry(group, key)) || added
	}
	return added
}

func (t *table) remove(key string) {
	for mask, g := range t.groupings {
		for _, group := range append(t.Groups(key, mask), rules.NoGroup) {
			g.remove(t.entry(group, key))
		}
	}
}

// spare keeps a key from the patterns with this mask until it is written again.
func (t *table) spare(key string, mask rules.Mask) {
	if g := t.groupings[mask]; g != nil {
		for _, group := range t.Groups(key, mask) {
			g.remove(t.entry(group, key))
		}
		g.add(t.entry(rules.NoGroup, key))
	}
}

// has reports whether the grouping for a mask is built.
func (t *table) has(mask rules.Mask) bool {
	return mask == t.base || t.groupings[mask] != nil && t.groupings[mask].built
}

// build takes a step towards the grouping for a mask. The table must be complete.
func (t *table) build(mask rules.Mask) {
	if t.groupings[mask] == nil {
		t.groupings[mask] = &grouping{}
	}
	g := t.groupings[mask]
	entries, next := t.groupings[t.base].list("", g.copyFrom, namesPerPage)
	for _, entry := range entries {
		t.addTo(g, mask, t.keyOf(entry))
	}
	g.copyFrom, g.built = next, next == ""
}

// size returns how many names the table has, and the memory of all its groupings.
func (t *table) size() (names, bytes int) {
	for mask, g := range t.groupings {
		bytes += g.bytes
		if mask == t.base {
			names = g.count
		}
	}
	return names, bytes
}
