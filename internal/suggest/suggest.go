// Package suggest finds the name that someone probably meant.
package suggest

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// Clause returns " (did you mean x?)" for the nearest of the known names, or nothing if none is near.
func Clause(typed string, known []string) string {
	const longestName = 200 // bounds the time that a stray paragraph takes
	typed = strings.ToLower(typed[:min(len(typed), longestName)])
	distance := func(name string) int { return levenshtein.ComputeDistance(typed, strings.ToLower(name)) }
	// A name is near if a few letters are mistyped or two swapped, or if it has only gained or lost a part.
	near := slices.DeleteFunc(slices.Clone(known), func(name string) bool {
		name = strings.ToLower(name)
		shorter := min(len(typed), len(name))
		return distance(name) > min(max(shorter/2, 1), 3) && (shorter < 4 || !strings.Contains(name, typed) && !strings.Contains(typed, name))
	})
	if len(near) == 0 {
		return ""
	}
	nearest := slices.MinFunc(near, func(a, b string) int { return cmp.Compare(distance(a), distance(b)) })
	return fmt.Sprintf(" (did you mean %s?)", nearest)
}
