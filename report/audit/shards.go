package audit

import (
	"context"
	"slices"

	"github.com/cachecanal/cachecanal/invalidator/keyrows"
	"github.com/cachecanal/cachecanal/invalidator/redisstore"
	"github.com/cachecanal/cachecanal/invalidator/rules"
	"github.com/cachecanal/cachecanal/invalidator/sweep"
	"github.com/cachecanal/cachecanal/invalidator/target"
)

// leaveToPeers withdraws the verdicts on keys that have no row here, where another pipeline has one or cannot say.
// judged has the indexes of the findings that may rest on a missing row.
func (a *Auditor) leaveToPeers(ctx context.Context, findings []Finding, judged []int, quick bool) error {
	byTemplate := map[*rules.Template][]*Finding{}
	for _, i := range judged {
		byTemplate[findings[i].Template] = append(byTemplate[findings[i].Template], &findings[i])
	}
	for template, findings := range byTemplate {
		pipelines, err := a.Peers.Sharing(ctx, template)
		if err == nil && len(pipelines) > 0 && quick && len(a.plans[template].tables) > manyTables {
			for _, f := range findings {
				f.Verdict, f.Differences = Undecided, nil
			}
			continue
		}
		if err == nil && len(pipelines) > 0 {
			findings, err = a.withoutRows(ctx, template, findings)
		}
		if err != nil {
			return err
		} else if len(pipelines) == 0 || len(findings) == 0 {
			continue
		}
		keys := make([]string, len(findings))
		for i, f := range findings {
			keys[i] = f.Key()
		}
		for i, owner := range a.Peers.Owners(ctx, pipelines, template, a.plans[template].tables[0].Table, target.Keys(keys...)) {
			if owner.Reply != sweep.HasNoRow {
				findings[i].Verdict, findings[i].Differences, findings[i].Reason = Unverifiable, nil, reasonPeer(owner)
			}
		}
	}
	return nil
}

func (a *Auditor) withoutRows(ctx context.Context, template *rules.Template, findings []*Finding) ([]*Finding, error) {
	keys := make([]keyrows.Key, len(findings))
	for i, f := range findings {
		keys[i] = slices.DeleteFunc(a.matcher.Match(f.Key()), func(m rules.Match) bool { return m.Template != template })
	}
	have, err := a.plans[template].finder.HaveRows(ctx, keys)
	var without []*Finding
	for i, f := range findings {
		if !have[i] {
			without = append(without, f)
		}
	}
	return without, err
}

func reasonPeer(owner sweep.Owner) string {
	if owner.Reply == sweep.NoReply {
		return "it has no row here, and the pipeline " + owner.Pipeline + ", which has the same template, did not say whether it has; " +
			"fix: start that daemon and let this account write to cachecanal:*, or if it is retired, run " +
			"HDEL " + redisstore.PipelinesKey + " " + owner.Pipeline
	}
	return "its row is in the database of the pipeline " + owner.Pipeline + "; fix: check it with that pipeline's configuration"
}
