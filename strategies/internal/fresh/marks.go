package fresh

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cachecanal/cachecanal/internal/mark"
)

// marks are what the daemons had written on one master at one moment.
type marks struct {
	daemons  []daemon
	pipeline string
	// now is that moment, in Unix milliseconds by the master's clock.
	now int64
}

type daemon struct {
	freshAsOf int64
	behind    table[int64]
	forms     *forms
}

// maxRuleSets is how many daemons with different rules a parser can read without unpacking their forms each time.
const maxRuleSets = 16

// parser reads one pipeline's marks. It is safe for concurrent use.
type parser struct {
	pipeline string

	mu sync.Mutex
	// forms are by the JSON that they were made from.
	forms map[string]*forms
}

// storedMark leaves the large parts of a mark as they are.
type storedMark struct {
	mark.Mark
	Covers json.RawMessage `json:"covers"`
	Forms  json.RawMessage `json:"forms"`
}

// parse leaves out the marks that it cannot read.
func (p *parser) parse(runID string, now int64, markTexts, stampTexts []string) marks {
	parsed := marks{pipeline: p.pipeline, now: now}
	stamps := make([]mark.Stamp, len(stampTexts))
	for i, text := range stampTexts {
		_ = json.Unmarshal([]byte(text), &stamps[i]) // One that cannot be read bears no mark out.
	}
	for _, text := range markTexts {
		var m storedMark
		if json.Unmarshal([]byte(text), &m) != nil || m.Version != mark.Version {
			continue
		}
		// The times of a mark that came with a snapshot or by replication mean nothing here. A mark from the future
		// shows that the clock has been set back.
		if !strings.HasPrefix(m.Master, runID+"/") || m.WrittenAt > now || !stamped(m.Serial, stamps) {
			m.FreshAsOf = 0
		}
		if forms, err := p.formsOf(&m); err == nil {
			behind := make(map[string]int64, len(m.Behind))
			for prefix, freshAsOf := range m.Behind {
				behind[mark.DecodePrefix(prefix)] = freshAsOf
			}
			parsed.daemons = append(parsed.daemons, daemon{m.FreshAsOf, newTable(behind), forms})
		}
	}
	return parsed
}

// stamped is false for a mark that landed on a cache which had just gone back in time. The next stamp may be there
// ahead of its mark.
func stamped(serial int64, stamps []mark.Stamp) bool {
	return serial == 0 || slices.ContainsFunc(stamps, func(s mark.Stamp) bool {
		return (s.Serial == serial || s.Follows == serial) && s.Linked(stamps)
	})
}

func (p *parser) formsOf(m *storedMark) (*forms, error) {
	text, decode := m.Forms, decodeForms
	if text == nil {
		text, decode = m.Covers, decodePrefixes
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if known := p.forms[string(text)]; known != nil {
		return known, nil
	}
	list, err := decode(text)
	if err != nil {
		return nil, err
	}
	if p.forms == nil || len(p.forms) == maxRuleSets {
		p.forms = map[string]*forms{}
	}
	p.forms[string(text)] = newForms(list)
	return p.forms[string(text)], nil
}

func decodeForms(text []byte) ([]mark.Form, error) {
	var packed []byte
	if err := json.Unmarshal(text, &packed); err != nil {
		return nil, err
	}
	return mark.Unpack(packed)
}

func decodePrefixes(text []byte) (list []mark.Form, err error) {
	var prefixes []string
	err = json.Unmarshal(text, &prefixes)
	for _, prefix := range prefixes {
		list = append(list, mark.Form{Prefix: mark.DecodePrefix(prefix), Rest: ".*"})
	}
	return list, err
}

// lag is that of the freshest daemon among those with the most specific rule for name. Any one daemon's deletes are
// enough, but only if it has the rule: while a new one is rolled out, the others know nothing of its keys.
func (m marks) lag(name string, isTag bool) (time.Duration, error) {
	longest, freshest := 0, int64(0)
	for i := range m.daemons {
		d := &m.daemons[i]
		switch length := d.forms.longest(name, isTag); {
		case length > longest:
			longest, freshest = length, d.freshness(name)
		case length == longest:
			freshest = max(freshest, d.freshness(name))
		}
	}
	switch {
	case len(m.daemons) == 0:
		return 0, fmt.Errorf("no daemon named %q has left a mark on this Redis; fix: start `cachecanal run` "+
			"on it, with that name in its configuration", m.pipeline)
	case longest == 0:
		return 0, fmt.Errorf("the daemon %q has no rule for %q; fix: add one to its configuration, or spell it as "+
			"one of its templates does", m.pipeline, name)
	case freshest == 0:
		return 0, fmt.Errorf("the daemon %q is down, catching up or sweeping; fix: see its /readyz", m.pipeline)
	}
	return time.Duration(m.now-freshest) * time.Millisecond, nil
}

func (d *daemon) freshness(name string) int64 {
	freshAsOf := d.freshAsOf
	d.behind.find(name, func(_ int, earlier int64) bool {
		freshAsOf = min(freshAsOf, earlier)
		return false
	})
	return freshAsOf
}
