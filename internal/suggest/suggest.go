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
		// A database that two tables share does not make them alike.
		typed, name := typed, strings.ToLower(name)
		if database, table, found := strings.Cut(typed, "."); found && strings.HasPrefix(name, database+".") {
			typed, name = table, name[len(database)+1:]
		}
		shorter := min(len(typed), len(name))
		return levenshtein.ComputeDistance(typed, name) > min(max(shorter/2, 1), 2+shorter/8) && (shorter < 4 || !strings.Contains(name, typed) && !strings.Contains(typed, name))
	})
	if len(near) == 0 {
		return ""
	}
	nearest := slices.MinFunc(near, func(a, b string) int { return cmp.Compare(distance(a), distance(b)) })
	return fmt.Sprintf(" (did you mean %s?)", nearest)
}
