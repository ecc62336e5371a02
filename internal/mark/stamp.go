package mark

import (
	"encoding/json"
	"slices"
)

// StampKey names a hash that holds a pipeline's stamps, as JSON, in two fields for each daemon.
func StampKey(pipeline, tag string) string { return Prefix + "stamp:{" + tag + "}:" + pipeline }

// Stamp shows how far back a cache has gone, when its identity does not show that it has. A daemon writes its stamps
// just before a mark, to its two fields in turn.
type Stamp struct {
	// Serial, Position and Era are the mark's.
	Serial   int64           `json:"serial"`
	Position json.RawMessage `json:"position,omitempty"`
	Era      string          `json:"era"`
	// Follows is the serial that was in the other field just before, or zero.
	Follows int64 `json:"follows,omitempty"`
}

// Linked reports whether the stamp's predecessor is among the others. If not, the stamp has either been replaced, or
// landed on a cache that went back while it was on its way.
func (s Stamp) Linked(others []Stamp) bool {
	return s.Follows == 0 || slices.ContainsFunc(others, func(other Stamp) bool { return other.Serial == s.Follows })
}

// LastStamp returns the index of the newer of a key's two stamps, unless the cache went back under that one. The
// next stamp goes in the other's place.
func LastStamp(pair [2]Stamp) (last int) {
	if pair[1].Serial > pair[0].Serial {
		last = 1
	}
	if !pair[last].Linked(pair[:]) {
		return 1 - last
	}
	return last
}
