package report

import (
	"cmp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/cachecanal/cachecanal/internal/audit"
	"github.com/cachecanal/cachecanal/internal/text"
	"github.com/cachecanal/cachecanal/invalidator"
)

// The bounds on what a result lists. Its counts have none.
const (
	maxStaleKeys, maxStaleKeyBytes = 100_000, 8 << 20
	maxDetailed, maxDifferences    = 1000, 20
	maxExamples                    = 3
)

// Result is a report. Its JSON form is what --json prints.
type Result struct {
	Version int       `json:"version"`
	Began   time.Time `json:"began"`
	Took    Seconds   `json:"took_seconds"`
	Wait    Seconds   `json:"wait_seconds"`
	// Complete is false if the report was interrupted, or failed.
	Complete bool `json:"complete"`
	// Matching counts the keys that the rules match. Sampled is set if only some were checked.
	Matching int64 `json:"matching"`
	Sampled  bool  `json:"sampled"`
	Figures
	// SlowestHeal is the longest that a key was seen to be wrong before it healed.
	SlowestHeal Seconds `json:"slowest_heal_seconds"`
	Repaired    int64   `json:"repaired"`
	// StaleKeys has the first 100,000 stuck keys, and Details the first 1,000.
	StaleKeys []Key    `json:"stale_keys"`
	Details   []Detail `json:"stale_details"`
	Rules     []*Rule  `json:"rules"`
	Problems  []string `json:"problems"`
	Notes     []string `json:"notes"`

	showValues bool
	// partial is set if the rules have hash fields or tags.
	partial    bool
	byTemplate map[*invalidator.Template]*Template
	stuck      map[audit.Target]bool
	stuckBytes int
}

// Seconds is a duration as JSON has it.
type Seconds float64

// Duration converts it.
func (s Seconds) Duration() time.Duration { return time.Duration(float64(s) * float64(time.Second)) }

// Figures are those of a template, a rule or the whole cache.
type Figures struct {
	audit.Tally
	NoTTL int64 `json:"no_ttl"`
	// Consistency is nil if nothing was checked, and AtLeast unless that was a sample.
	Consistency *audit.Share `json:"consistency"`
	AtLeast     *audit.Share `json:"consistency_at_least,omitempty"`
}

// Rule is one rule's part of a report.
type Rule struct {
	Table string `json:"table"`
	Figures
	Templates []*Template `json:"templates"`
}

// Template is one template's part.
type Template struct {
	Text string `json:"template"`
	Figures
	NoTTLExamples []Key     `json:"no_ttl_examples,omitempty"`
	Reasons       []*Reason `json:"unverifiable_reasons,omitempty"`
}

// Reason is why some keys are unverifiable.
type Reason struct {
	Text     string `json:"reason"`
	Keys     int64  `json:"keys"`
	Examples []Key  `json:"examples"`
}

// Detail describes a stuck key.
type Detail struct {
	Key      Key    `json:"key"`
	Shard    string `json:"shard,omitempty"`
	Template string `json:"template"`
	// TTL is -1 for a key that never expires.
	TTL         Seconds      `json:"ttl_seconds"`
	Differences []Difference `json:"differences"`
}

// Difference has its values only if they were asked for.
type Difference struct {
	Field    string `json:"field"`
	Cached   string `json:"cached,omitempty"`
	Database string `json:"database,omitempty"`
}

func newResult(auditor *audit.Auditor, options Options) *Result {
	r := &Result{
		Version: 1, Began: time.Now(), Wait: Seconds(options.Wait.Seconds()), showValues: options.ShowValues,
		StaleKeys: []Key{}, Details: []Detail{}, Rules: []*Rule{}, Problems: []string{}, Notes: append([]string{}, auditor.Notes...),
		byTemplate: map[*invalidator.Template]*Template{}, stuck: map[audit.Target]bool{},
	}
	for i, template := range auditor.Templates {
		if i == 0 || template.Rule != auditor.Templates[i-1].Rule {
			r.Rules = append(r.Rules, &Rule{Table: template.Rule.Table})
		}
		rule := r.Rules[len(r.Rules)-1]
		r.byTemplate[template] = &Template{Text: template.Text}
		rule.Templates = append(rule.Templates, r.byTemplate[template])
	}
	if r.partial = len(auditor.LeftOut) > 0; r.partial {
		r.Notes = append(r.Notes, "hash fields and tags are not compared, so this says nothing about "+strings.Join(auditor.LeftOut, ", "))
	}
	for _, problem := range auditor.Problems {
		r.Problems = append(r.Problems, problem.Error())
	}
	return r
}

// Key is a cache key. It prints as [text.Key] writes it.
type Key string

func (k Key) String() string { return text.Key(string(k)) }

// MarshalText quotes only a key that JSON could not hold as it is, and one that looks quoted.
func (k Key) MarshalText() ([]byte, error) {
	if utf8.ValidString(string(k)) && k[0] != '"' {
		return []byte(k), nil
	}
	return []byte(k.String()), nil
}

func withExample(examples []Key, key string) []Key {
	if len(examples) < maxExamples {
		return append(examples, Key(key))
	}
	return examples
}

func (r *Result) add(f audit.Finding) {
	// SCAN can give a key twice.
	if f.Verdict == audit.Absent || r.stuck[f.Target] {
		return
	}
	t := r.byTemplate[f.Template]
	if t.Count(f.Verdict); f.TTL < 0 && f.Verdict != audit.Healed {
		t.NoTTL, t.NoTTLExamples = t.NoTTL+1, withExample(t.NoTTLExamples, f.Key)
	}
	switch f.Verdict {
	case audit.Healed:
		r.SlowestHeal = max(r.SlowestHeal, Seconds(f.WrongFor.Seconds()))
	case audit.Unverifiable:
		i := slices.IndexFunc(t.Reasons, func(reason *Reason) bool { return reason.Text == f.Reason })
		if i < 0 {
			i, t.Reasons = len(t.Reasons), append(t.Reasons, &Reason{Text: f.Reason})
		}
		t.Reasons[i].Keys, t.Reasons[i].Examples = t.Reasons[i].Keys+1, withExample(t.Reasons[i].Examples, f.Key)
	case audit.Stuck:
		r.addStuck(f)
	}
}

func (r *Result) addStuck(f audit.Finding) {
	if len(r.StaleKeys) >= maxStaleKeys || r.stuckBytes >= maxStaleKeyBytes {
		return
	}
	r.StaleKeys, r.stuck[f.Target], r.stuckBytes = append(r.StaleKeys, Key(f.Key)), true, r.stuckBytes+len(f.Key)
	if len(r.Details) >= maxDetailed {
		return
	}
	detail := Detail{Key: Key(f.Key), Shard: f.Shard, Template: f.Template.Text, TTL: Seconds(f.TTL.Seconds())}
	if f.TTL < 0 {
		detail.TTL = -1
	}
	names := f.Fields()
	for i, d := range f.Differences[:min(len(names), maxDifferences)] {
		if !r.showValues {
			d.Cached, d.Database = "", ""
		}
		detail.Differences = append(detail.Differences, Difference{names[i], d.Cached, d.Database})
	}
	r.Details = append(r.Details, detail)
}

func (r *Result) finish(complete bool, looked int64) {
	r.Took, r.Complete, r.Sampled = Seconds(time.Since(r.Began).Seconds()), complete, complete && looked < r.Matching
	total := func(sum, part *Figures) {
		if part.Consistency = part.Share(); r.Sampled {
			part.AtLeast = part.Bound()
		}
		sum.Add(part.Tally)
		sum.NoTTL += part.NoTTL
	}
	for _, rule := range r.Rules {
		for _, template := range rule.Templates {
			total(&rule.Figures, &template.Figures)
			slices.SortFunc(template.Reasons, func(a, b *Reason) int { return cmp.Compare(b.Keys, a.Keys) })
		}
		total(&r.Figures, &rule.Figures)
	}
	total(&Figures{}, &r.Figures)
	slices.Sort(r.StaleKeys)
	slices.SortFunc(r.Details, func(a, b Detail) int {
		return cmp.Or(cmp.Compare(a.Template, b.Template), len(a.Key)-len(b.Key), cmp.Compare(a.Key, b.Key))
	})
}
