// Package suggest finds the name that someone probably meant.
package suggest

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// Clause returns " (did you mean x?)" for the nearest of the known names, or nothing if there are none.
func Clause(typed string, known []string) string {
	if len(known) == 0 {
		return ""
	}
	const longestName = 200 // bounds the time that a stray paragraph takes
	typed = strings.ToLower(typed[:min(len(typed), longestName)])
	distance := func(name string) int { return levenshtein.ComputeDistance(typed, strings.ToLower(name)) }
	nearest := slices.MinFunc(known, func(a, b string) int { return cmp.Compare(distance(a), distance(b)) })
	return fmt.Sprintf(" (did you mean %s?)", nearest)
}
