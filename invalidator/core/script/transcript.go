package script

import (
	"strings"
	"time"

	"github.com/cachecanal/cachecanal/invalidator/core"
)

// Transcript writes down all that a core is given and returns, as a script that [Run] replays exactly. Its zero value
// is ready for [Transcript.Start]. It keeps nothing that it is given but the rules.
type Transcript struct {
	codec codec
	text  strings.Builder
}

// start has the fields of the command of that name.
type start struct{ From *core.Checkpoint }

// Start records the arguments of [core.New]. Another call records a restart.
func (t *Transcript) Start(now time.Time, config core.Config, from *core.Checkpoint) {
	if t.codec.origin.IsZero() {
		t.codec.origin = now
		t.write("manual " + now.UTC().Format(time.RFC3339Nano))
	}
	t.codec.rules, config.Rules = config.Rules, nil
	for _, rule := range t.codec.rules.List {
		t.write(t.codec.line("rule", rule.Rule))
	}
	t.write(t.codec.line("config", config))
	t.writeAt(now, t.codec.line("start", start{from}))
}

// Event records an event. Call it before [core.Core.Step], which may change the event's slices.
func (t *Transcript) Event(now time.Time, event core.Event) { t.writeAt(now, t.codec.format(event)) }

// Actions records what the last event's step returned. Call it before they are carried out.
func (t *Transcript) Actions(actions []core.Action) {
	for _, action := range actions {
		t.write(indent + t.codec.format(action))
	}
}

// Comment records a remark, such as a fault or a violation.
func (t *Transcript) Comment(text string) { t.write("# " + strings.ReplaceAll(text, "\n", "\n# ")) }

func (t *Transcript) String() string { return t.text.String() }

func (t *Transcript) writeAt(now time.Time, line string) {
	t.write("@" + now.Sub(t.codec.origin).String() + " " + line)
}

func (t *Transcript) write(line string) { t.text.WriteString(line + "\n") }
