package script

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/cachecanal/cachecanal/invalidator/core"
	"github.com/cachecanal/cachecanal/invalidator/rules"
	"github.com/cachecanal/cachecanal/invalidator/target"
)

// maxShownTargets is how many of an action's targets are printed.
const maxShownTargets = 6

// output is what has come of one line.
type output []outputLine

type outputLine struct {
	time, text string
	count      int
}

func (o *output) add(text string) { *o = append(*o, outputLine{text: text}) }

// addOnce counts a text that has come before.
func (o *output) addOnce(time, text string) {
	if i := slices.IndexFunc(*o, func(l outputLine) bool { return l.text == text }); i >= 0 {
		(*o)[i].count++
		return
	}
	*o = append(*o, outputLine{time + " ", text, 1})
}

func (o *output) take() string {
	var text strings.Builder
	for _, line := range *o {
		text.WriteString(indent + line.time + line.text)
		if line.count > 1 {
			fmt.Fprintf(&text, " (%d times)", line.count)
		}
		text.WriteByte('\n')
	}
	*o = nil
	return text.String()
}

// printAction prints the gist of an action that is part of the story. Only one that the script answers has its ID.
func (r *runner) printAction(action core.Action, held bool) {
	var id core.ID
	if held {
		id = field[core.ID](action, "ID")
	}
	switch a := action.(type) {
	case core.Read, core.ListMasters, core.Visit, core.WriteMark, core.CheckQueue, core.Save:
		if !held {
			return
		}
		if save, ok := a.(core.Save); ok {
			action = core.Save{Checkpoint: checkpointGist(save.Checkpoint)}
		}
	case core.Follow:
		action = core.Follow{From: a.From}
	case core.Delete:
		a.ID, a.Targets = id, fewTargets(a.Targets)
		action = a
	case core.Publish:
		action = core.Publish{ID: id, Targets: fewTargets(a.Targets)}
	case core.AwaitReplica:
		a.ID = id
		action = a
	case core.Sweep:
		action = core.Sweep{Sweeps: withoutDetails(a.Sweeps)}
	}
	r.output.addOnce(r.now.Sub(r.origin).String(), r.format(action))
}

func fewTargets(targets []target.Target) []target.Target {
	if len(targets) <= maxShownTargets {
		return targets
	}
	return []target.Target{targets[0], target.Key(fmt.Sprintf("and %d more", len(targets)-1))}
}

func withoutDetails[K comparable](sweeps map[K]*rules.Sweep) (gist map[K]*rules.Sweep) {
	for key, sweep := range sweeps {
		if gist == nil {
			gist = map[K]*rules.Sweep{}
		}
		gist[key] = new(*sweep)
		gist[key].Detail = ""
	}
	return gist
}

// checkpointGist keeps the position and the unfinished work.
func checkpointGist(c *core.Checkpoint) *core.Checkpoint {
	return &core.Checkpoint{
		Source: c.Source, Sweeps: withoutDetails(c.Sweeps), Queued: c.Queued, Twins: c.Twins,
		OwedToReplicas: c.OwedToReplicas, NewToReplicas: c.NewToReplicas,
	}
}

func (r *runner) show(parts []string) error {
	for _, part := range parts {
		switch part {
		case "checkpoint":
			saved, err := r.load()
			if err != nil {
				return err
			}
			if saved == nil {
				r.output.add("no checkpoint")
			} else {
				r.output.add(r.line("checkpoint", checkpointGist(saved)))
			}
		case "marks":
			for _, addr := range slices.Sorted(maps.Keys(r.marks)) {
				mark := r.marks[addr]
				mark.Serial, mark.Era = 0, ""
				line := r.line("mark on "+addr+":", mark)
				if mark.FreshAsOf.IsZero() {
					line += " fresh-as-of=never"
				}
				r.output.add(line)
			}
		case "readiness":
			if r.core == nil {
				return errNoCore
			}
			line := "ready"
			if err := r.core.Status(r.now).NotReady(); err != nil {
				line = "not ready: " + strings.ReplaceAll(err.Error(), "\n", "; ")
			}
			r.output.add(line)
		default:
			return fmt.Errorf("cannot show %q; fix: name checkpoint, marks or readiness", part)
		}
	}
	return nil
}
