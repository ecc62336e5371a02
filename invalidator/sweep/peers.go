package sweep

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/internal/pause"
	"github.com/cachecanal/cachecanal/internal/trouble"
	"github.com/cachecanal/cachecanal/invalidator/keyrows"
	"github.com/cachecanal/cachecanal/invalidator/redisstore"
	"github.com/cachecanal/cachecanal/invalidator/rules"
	"github.com/cachecanal/cachecanal/invalidator/target"
)

// The shards of one database are pipelines of their own that share a template. A key that has no row in one may
// have it in another, and only that one's daemon can look. So each daemon announces its templates in Redis, and
// answers the others' questions there.

const (
	questionPoll = 250 * time.Millisecond
	// answerWait is how long a peer has to answer, and silentFor how long one that did not is left alone.
	answerWait = 3 * time.Second
	silentFor  = 5 * time.Second
	// answersAtOnce keeps a question about a locked or slow table from delaying the others.
	answersAtOnce = 8
)

// Reply is what another pipeline says of a key. The values are stored, and a higher one outweighs a lower.
type Reply byte

// The replies.
const (
	HasNoRow Reply = iota
	// NoReply is that of a pipeline that has the template, and did not answer.
	NoReply
	// hasRowInOtherTable is a row in a table with other columns, so that the value may be made from both databases.
	hasRowInOtherTable
	// hasRowInShard is a row in a table with the same columns.
	hasRowInShard
)

// Owner is the weightiest reply about a key, and the pipeline that gave it.
type Owner struct {
	Reply
	Pipeline string
}

// announcement is what a pipeline says of itself.
type announcement struct {
	// Tables has, by template's outline, the rules' IDs, which for a table rule is its table.
	Tables map[string][]string `json:"tables"`
	// Family is as in a mark.
	Family []string `json:"family"`
}

type peerQuestion struct {
	// Outline is the template's, and Columns are those of its table.
	Outline string   `json:"outline"`
	Columns []string `json:"columns"`
	Targets [][]byte `json:"targets"`
}

// Peers asks the other pipelines on a cache about keys. It can be shared between goroutines.
type Peers struct {
	name   string
	cache  *redisstore.Store
	source *canal.Source
	family atomic.Pointer[[]string]
	// silent has, by [silence], when a pipeline last failed to answer.
	silent sync.Map
}

// silence is about one template's outline or, with none, about all.
type silence struct{ pipeline, outline string }

// NewPeers returns the peers of the pipeline of this name.
func NewPeers(name string, cache *redisstore.Store, source *canal.Source) *Peers {
	return &Peers{name: name, cache: cache, source: source.Impatient()}
}

// Sharing returns the other pipelines that have the template. It leaves out those on the very same table, such as
// this one under an earlier name.
func (p *Peers) Sharing(ctx context.Context, template *rules.Template) (pipelines []string, err error) {
	announcements, err := p.cache.Pipelines(ctx)
	for _, name := range slices.Sorted(maps.Keys(announcements)) {
		var other announcement
		if name == p.name || json.Unmarshal([]byte(announcements[name]), &other) != nil {
			continue
		}
		tables := other.Tables[template.Outline()]
		if len(tables) > 0 && (!slices.Equal(tables, []string{template.Rule.ID()}) || !canal.Related(other.Family, p.ownFamily(ctx))) {
			pipelines = append(pipelines, name)
		}
	}
	return pipelines, err
}

// ownFamily asks the server until it has answered once.
func (p *Peers) ownFamily(ctx context.Context) []string {
	if p.family.Load() == nil {
		names, err := p.source.Family(ctx)
		if err != nil {
			return nil
		}
		p.family.Store(&names)
	}
	return *p.family.Load()
}

// Owners asks the pipelines which of a template's targets they have a row for. table is one of the template's own.
func (p *Peers) Owners(ctx context.Context, pipelines []string, template *rules.Template, table *canal.Table, targets []target.Target) []Owner {
	question := peerQuestion{Outline: template.Outline(), Columns: table.ColumnNames()}
	for _, target := range targets {
		question.Targets = append(question.Targets, []byte(rules.MatchText(target)))
	}
	answers := make([][]byte, len(pipelines))
	var group sync.WaitGroup
	for i, name := range pipelines {
		group.Go(func() { answers[i] = p.ask(ctx, name, question) })
	}
	group.Wait()
	owners := make([]Owner, len(targets))
	for i, answer := range answers {
		for j, reply := range answer {
			if Reply(reply) > owners[j].Reply {
				owners[j] = Owner{Reply(reply), pipelines[i]}
			}
		}
	}
	return owners
}

// ask returns a reply for each target.
func (p *Peers) ask(ctx context.Context, pipeline string, question peerQuestion) []byte {
	onAll, onTemplate := silence{pipeline: pipeline}, silence{pipeline, question.Outline}
	if !p.isSilent(onAll) && !p.isSilent(onTemplate) {
		limited, cancel := context.WithTimeout(ctx, answerWait)
		defer cancel()
		text, _ := json.Marshal(question)
		switch answer, err := p.cache.Ask(limited, pipeline, text); {
		case err == nil && len(answer) == len(question.Targets):
			return answer
		case err == nil: // It is running, and cannot read this template's table.
			p.silent.Store(onTemplate, time.Now())
		case ctx.Err() == nil:
			p.silent.Store(onAll, time.Now())
		}
	}
	return slices.Repeat([]byte{byte(NoReply)}, len(question.Targets))
}

func (p *Peers) isSilent(about silence) bool {
	at, failed := p.silent.Load(about)
	return failed && time.Since(at.(time.Time)) <= silentFor
}

// otherShards returns the pipelines that have the template for other rows. One that also has rows for this one's
// keys is no shard: those keys are made from both.
func (p *Peers) otherShards(ctx context.Context, template *rules.Template, table *canal.Table) ([]string, error) {
	pipelines, err := p.Sharing(ctx, template)
	if errors.Is(err, trouble.ErrUnreachable) { // That is no answer, and must not hold back the masters that are up.
		return nil, nil
	} else if len(pipelines) == 0 {
		return nil, err
	}
	rows, err := p.source.Sample(ctx, table, template.Rule.KeyColumns, keyrows.BatchSize)
	if err != nil {
		return nil, err
	}
	var own []target.Target
	for _, row := range rows {
		if target, state := template.TargetOf(row); state == canal.Known {
			own = append(own, target)
		}
	}
	return slices.DeleteFunc(pipelines, func(name string) bool {
		return slices.ContainsFunc(p.Owners(ctx, []string{name}, template, table, own), func(o Owner) bool { return o.Reply != HasNoRow })
	}), nil
}

// Answer announces this pipeline's templates, and answers questions about them until ctx ends. schema returns the
// latest tables, which are nil at first, and family the database's, as in a mark.
func (p *Peers) Answer(
	ctx context.Context, templates []*rules.Template, schema func() (*canal.Catalog, rules.Shapes), family func() []string, log *slog.Logger,
) {
	failing := trouble.New(log, "cannot talk to other pipelines on this Redis; a shard may take this one's keys for its own",
		"other pipelines are answered again")
	byOutline, own := map[string][]*rules.Template{}, announcement{Tables: map[string][]string{}}
	for _, template := range templates {
		outline := template.Outline()
		byOutline[outline], own.Tables[outline] = append(byOutline[outline], template), append(own.Tables[outline], template.Rule.ID())
	}
	text, _ := json.Marshal(own)
	unanswered := trouble.New(log, "cannot answer another pipeline's question; a shard may take this one's keys for its own",
		"a question of another pipeline was answered again")
	answer := func(id, asked string) error {
		var question peerQuestion
		_ = json.Unmarshal([]byte(asked), &question) // An empty answer tells the asker that it was not understood.
		catalog, shapes := schema()
		// An empty answer in time keeps the asker from taking this pipeline for silent about every template.
		limited, cancel := context.WithTimeout(ctx, answerWait*2/3)
		defer cancel()
		replies, err := p.replies(limited, catalog, shapes, byOutline[question.Outline], question)
		return errors.Join(err, p.cache.Answer(ctx, p.name, id, replies))
	}
	var answering errgroup.Group
	var begun sync.Map
	answering.SetLimit(answersAtOnce)
	defer func() { _ = answering.Wait() }()
	var lastAsked time.Time
	for announced, period := false, time.Duration(0); pause.For(ctx, period) == nil; {
		if names := family(); names != nil && !slices.Equal(names, own.Family) {
			own.Family, announced = names, false
			text, _ = json.Marshal(own)
		}
		err := p.cache.Announce(ctx, p.name, text, announced)
		announced = announced || err == nil
		questions, readErr := p.cache.Questions(ctx, p.name)
		err = errors.Join(err, readErr)
		for id, asked := range questions {
			lastAsked = time.Now()
			if _, underWay := begun.LoadOrStore(id, true); !underWay {
				answering.Go(func() error {
					defer begun.Delete(id)
					err := answer(id, asked)
					if ctx.Err() == nil {
						unanswered.Set(err)
					}
					return nil
				})
			}
		}
		if ctx.Err() == nil && len(p.cache.Down()) == 0 { // An outage has its own message.
			failing.Set(err)
		}
		// A sweep's questions come one after the other.
		period = questionPoll
		if time.Since(lastAsked) < time.Second {
			period = redisstore.AnswerPoll
		}
	}
}

// replies returns one for each of the question's targets, or nothing if it cannot tell.
func (p *Peers) replies(ctx context.Context, catalog *canal.Catalog, shapes rules.Shapes, templates []*rules.Template, question peerQuestion) ([]byte, error) {
	if catalog == nil {
		return nil, nil
	}
	replies := make([]byte, len(question.Targets))
	for _, template := range templates {
		tables, matcher := template.Rule.TablesIn(catalog), rules.NewMatcher([]*rules.Template{template}, shapes)
		keys := make([]keyrows.Key, len(question.Targets))
		for i, target := range question.Targets {
			keys[i] = matcher.Match(string(target))
		}
		have, err := keyrows.New(p.source, template, catalog).HaveRows(ctx, keys)
		if err != nil {
			return nil, err
		}
		reply := hasRowInShard
		if len(tables) > 0 && !slices.Equal(tables[0].ColumnNames(), question.Columns) {
			reply = hasRowInOtherTable
		}
		for i := range replies {
			if have[i] {
				replies[i] = max(replies[i], byte(reply))
			}
		}
	}
	return replies, nil
}
