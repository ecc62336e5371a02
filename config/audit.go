package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/cachecanal/cachecanal/internal/suggest"
	"github.com/cachecanal/cachecanal/invalidator/rules"
)

// Audit is the daemon's continuous audit, and its record for `cachecanal why`.
type Audit struct {
	// Rate is in keys a second. Zero turns the audit off.
	Rate int `yaml:"rate"`
	// Wait is how long a wrong value must stay to count as stuck.
	Wait time.Duration `yaml:"wait"`
	// Repair deletes the keys that are stuck.
	Repair bool `yaml:"repair"`
	// HistoryMB bounds the record of recent deletes.
	HistoryMB int `yaml:"history_mb"`
}

var defaultAudit = Audit{Rate: 20, Wait: 10 * time.Second, HistoryMB: 16}

func (d *decoder) resolveAudit(a Audit) {
	const maxRate, maxWait, maxHistoryMB = 10_000, time.Hour, 4096
	if a.Rate > maxRate {
		d.fail("audit.rate", "audit.rate is %d; fix: keep it to %d keys a second, and run cachecanal report to check every key", a.Rate, maxRate)
	}
	if a.Wait == 0 || a.Wait > maxWait {
		d.fail("audit.wait", "audit.wait is %s; fix: give a delete in flight time to land, up to %s, such as 10s", a.Wait, maxWait)
	}
	if a.HistoryMB == 0 || a.HistoryMB > maxHistoryMB {
		d.fail("audit.history_mb", "audit.history_mb is %d; fix: give it from 1 to %d", a.HistoryMB, maxHistoryMB)
	}
}

// compileVerify adds one rule's settings to c.Verify.
func (d *decoder) compileVerify(c *Config, field string, rule *rules.CompiledRule, verify map[string]Verify) {
	for _, text := range slices.Sorted(maps.Keys(verify)) {
		field := fmt.Sprintf("%s.verify[%s]", field, text)
		i := slices.IndexFunc(rule.Templates, func(t *rules.Template) bool { return t.Text == text })
		if i < 0 {
			d.fail(field, "verify names %q, which is not one of the rule's keys%s; fix: use one of %s",
				text, suggest.Clause(text, rule.Keys), strings.Join(rule.Keys, ", "))
		} else if err := verify[text].Validate(rule.Templates[i]); err != nil {
			d.fail(field, "verify for %s: %v", text, err)
		} else {
			c.Verify[rule.Templates[i]] = verify[text]
		}
	}
}
