package report

import (
	"fmt"

	"github.com/cachecanal/cachecanal/internal/text"
	"github.com/cachecanal/cachecanal/internal/theme"
)

// Headline is the result in a few words.
func (r *Result) Headline() string {
	switch {
	case r.Stuck == 1:
		return "1 key is stuck"
	case r.Stuck > 1:
		return text.Number(r.Stuck) + " keys are stuck"
	case !r.Complete:
		return "The report is not complete"
	case r.Checked == 0:
		return "Nothing was checked"
	case r.Sampled || r.partial || r.Unverifiable > 0 || len(r.Problems) > 0:
		return "No stuck key among those checked"
	}
	return "No key is stuck"
}

// Summary says what the headline rests on.
func (r *Result) Summary() string {
	var words string
	switch {
	case r.Checked > 0:
		words = fmt.Sprintf("%s checked: %s consistent (%s).", text.Count(r.Checked, "key"), r.Consistency.Percent(), r.Consistency.InNines())
	case r.Unverifiable > 0:
		words = "No cached value could be compared with the database, so this says nothing about the cache."
	case r.Matching > 0 || !r.Complete:
		words = "No cached value was reached, so this says nothing about the cache."
	case r.partial && len(r.Rules) == 0:
		words = "These rules have only hash fields and tags."
	default:
		words = "No cached key matches a rule. If some should, look at the templates and at redis.db."
	}
	if r.AtLeast != nil {
		words += fmt.Sprintf(" They were drawn from %s, of which at least %s (%s) are consistent, with 95%% confidence.",
			text.Count(r.Matching, "key"), r.AtLeast.Percent(), r.AtLeast.InNines())
	}
	if !r.Complete {
		words += " It stopped early, and mismatches that were still being watched are left out."
	}
	return words
}

// Advice says what to do about stuck keys, or what has been done.
func (r *Result) Advice() string {
	if r.Repaired > 0 {
		return "Deleted " + text.Count(r.Repaired, "stuck key") + "."
	}
	return fmt.Sprintf("Each stayed wrong for %s. --repair deletes them, and cachecanal why KEY tells a key's history.",
		theme.Duration(r.Wait.Duration()))
}

// Unlisted counts the stuck keys that have no details.
func (r *Result) Unlisted() int64 { return r.Stuck - int64(len(r.Details)) }
