package invalidator

import (
	"sync"
	"time"

	"github.com/cachecanal/cachecanal/internal/mark"
	"github.com/cachecanal/cachecanal/internal/pause"
	"github.com/cachecanal/cachecanal/internal/trouble"
	"github.com/cachecanal/cachecanal/invalidator/core"
)

// firstNamePeriod is how often the name is looked at until it has been judged once.
const firstNamePeriod = 50 * time.Millisecond

// nameWatch keeps the judgement on a running daemon's name.
type nameWatch struct {
	mu sync.Mutex
	*namesakes
	// problem is why the daemon must not vouch, if so.
	problem error
}

func newNameWatch(config Config, from *core.Checkpoint) *nameWatch {
	return &nameWatch{namesakes: newNamesakes(config.Name, config.Rules, from), problem: core.ErrNameUnchecked}
}

// state returns what a mark says of its database, once that is known.
func (w *nameWatch) state() (source *mark.Source, problem error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.own.Family != nil {
		source = new(w.own)
	}
	return source, w.problem
}

// watchFamily is apart from watchName, so that a database that hangs does not delay the judging.
func (l *loop) watchFamily() {
	for period := time.Duration(0); pause.For(l.working, period) == nil; {
		names, err := l.Source.Family(l.working)
		l.names.mu.Lock()
		l.names.setFamily(l.Source.Addr(), names, err)
		l.names.mu.Unlock()
		period = familyPeriod
		if err != nil {
			period = namesakePeriod
		}
	}
}

func (l *loop) watchName() {
	w := l.names
	taken := trouble.New(l.Logger, "deleting keys, but vouching for no mark or filter", "no other database has this pipeline's name")
	for period := firstNamePeriod; pause.For(l.working, period) == nil; {
		if source, _ := w.state(); source == nil {
			continue
		}
		marks, now, err := l.Cache.Marks(l.working, l.Name)
		if err != nil {
			continue
		}
		w.mu.Lock()
		w.problem = w.judge(marks, now)
		checked := core.NameChecked{Twins: w.twins, Err: w.problem}
		w.mu.Unlock()
		taken.Set(checked.Err)
		l.send(message{event: checked})
		period = namesakePeriod
	}
}
