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

// maxShown is how many of an action's targets are printed, and how many times one action is under one line.
const maxShown = 4

// output is what has come of one line.
type output []outputLine

// outputLine has a time if it is an action in a script for people.
type outputLine struct{ time, text string }

func (o *output) add(text string) { *o = append(*o, outputLine{text: text}) }

func (o *output) take() string {
	counts := map[string]int{}
	for _, line := range *o {
		counts[line.text]++
	}
	var text strings.Builder
	for _, line := range *o {
		switch count := counts[line.text]; {
		case line.time == "":
			fmt.Fprintf(&text, "%s%s\n", indent, line.text)
		case count > maxShown:
			fmt.Fprintf(&text, "%s%s %s (%d times)\n", indent, line.time, line.text, count)
			counts[line.text] = 0
		case count > 0:
			fmt.Fprintf(&text, "%s%s %s\n", indent, line.time, line.text)
		}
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
	switch action.(type) {
	case core.Read, core.ListMasters, core.Visit, core.WriteMark, core.CheckQueue, core.AwaitReplica, core.Save:
		if !held {
			return
		}
	}
	var gist any = action
	switch a := action.(type) {
	case core.Save:
		gist = core.Save{Checkpoint: checkpointGist(a.Checkpoint)}
	case core.WriteMark:
		a.Mark = markGist(a.Mark)
		gist = a
	case core.Follow:
		gist = core.Follow{From: a.From}
	case core.Delete:
		a.ID, a.Targets = id, few(a.Targets, target.Key)
		gist = a
	case core.Publish:
		a.ID, a.Targets = id, few(a.Targets, target.Key)
		gist = a
	case core.LookUp:
		gist = lookUp{id, a.LookUp.Route, few(a.LookUp.Starts, func(text string) string { return text })}
	case core.NextPage:
		gist = core.NextPage{ID: id}
	case core.Sweep:
		gist = core.Sweep{Sweeps: withoutDetails(a.Sweeps)}
	}
	r.output = append(r.output, outputLine{r.now.Sub(r.origin).String(), r.format(gist)})
}

// lookUp is the gist of a [core.LookUp].
type lookUp struct {
	ID     core.ID
	Route  *rules.Route
	Starts []string
}

// few cuts a long list down to its first item, and one that is made from a count of the rest.
func few[T any](list []T, item func(text string) T) []T {
	if len(list) <= maxShown {
		return list
	}
	return []T{list[0], item(fmt.Sprintf("and %d more", len(list)-1))}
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

func markGist(m core.Mark) core.Mark {
	m.Serial, m.Era = 0, ""
	return m
}

// checkpointGist keeps the position and the unfinished work.
func checkpointGist(c *core.Checkpoint) *core.Checkpoint {
	return &core.Checkpoint{
		Source: c.Source, Sweeps: withoutDetails(c.Sweeps), Queued: c.Queued, QueuedFor: c.QueuedFor, Twins: c.Twins, SkippedSpellings: c.SkippedSpellings,
		OwedToReplicas: c.OwedToReplicas, NewToReplicas: c.NewToReplicas, Unsettled: c.Unsettled,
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
				mark := markGist(r.marks[addr])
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
