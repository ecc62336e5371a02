package invalidator

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/internal/mark"
	"github.com/cachecanal/cachecanal/internal/pause"
	"github.com/cachecanal/cachecanal/internal/trouble"
	"github.com/cachecanal/cachecanal/invalidator/redisstore"
	"github.com/cachecanal/cachecanal/invalidator/rules"
	"github.com/cachecanal/cachecanal/invalidator/sweep"
)

// maxDrain bounds how long a stop waits for work in progress. What is left is done again after the next start.
const maxDrain = 10 * time.Second

// ErrHandOver is a cause for the end of [Invalidator.Run]'s context. It says that another invalidator is about to
// carry on from the checkpoint, so Run leaves its unfinished work to that one and does not hold the stream up.
var ErrHandOver = errors.New("handing over")

// Config wires an [Invalidator].
type Config struct {
	// Name is the pipeline's. It scopes the daemon's own Redis keys.
	Name   string
	Rules  *rules.Set
	Source *canal.Source
	Cache  *redisstore.Store
	Settings
	// Examine is for sweeps. See [Pass].
	Examine rules.Examiner
	// Queue, if set, takes the deletes that fail. Without one they wait in memory, and so does the checkpoint.
	Queue Queue
	// SecondDelete is how long after a change became visible its keys are deleted again. Zero is never.
	SecondDelete time.Duration
	// ScanRate and DeleteRate are the pace of sweeps, in keys a second. Zero is the default.
	ScanRate, DeleteRate int
	// SkipFirstSweep trusts the cache as it is when there is no checkpoint.
	SkipFirstSweep bool
	// Save stores a checkpoint durably. It is called about once a second.
	Save func(*Checkpoint) error
	// BeforeDelete, if set, is given each batch, an empty one too, before its keys are deleted. Its CompleteAsOf is zero
	// while the daemon must not vouch.
	BeforeDelete func(context.Context, *canal.Batch)
	// Observe, if set, is told what has been done. It is called from several goroutines, and deletes wait for it.
	Observe func(Event)
	// Logger defaults to slog.Default.
	Logger *slog.Logger
}

// Invalidator follows a source and deletes the keys that its rules name, at least once.
type Invalidator struct {
	Config
	expander *rules.Expander
	ledger   *ledger
	backlog  *backlog
	second   *lane
	replicas []*replicaLane
	sweeper  *sweeper
	names    *nameWatch
	// columns and exclude are the rules', as a checkpoint has them.
	columns, exclude map[string][]string
	// newRuleSweeps wait for the first batch, which tells the replicas' lanes what to wait for.
	newRuleSweeps rules.Sweeps
	// lastBatch is closed once the latest batch has been dealt with.
	lastBatch chan struct{}

	view                     atomic.Pointer[view]
	deletes                  atomic.Uint64
	streaming                atomic.Bool
	completeAsOf             atomic.Pointer[time.Time]
	saved                    atomic.Pointer[Checkpoint]
	saveSoon                 atomic.Bool
	saveTrouble, connTrouble *trouble.Log
	evictionTrouble          *trouble.Log
	readAsOf                 atomic.Pointer[time.Time]
	upstreamTrouble          *trouble.Log

	id       string
	serverID uint32
	// mu makes a checkpoint see a changed master and its remedy together. Only watchMasters writes masters.
	mu                 sync.Mutex
	era                string
	masters            map[string]string
	acknowledged       Acknowledged
	mastersChecked     bool
	lastSweepRequest   string
	ignoreSweepRequest bool
}

// New returns an invalidator that carries on from a checkpoint. With nil it starts at the log's end, and sweeps.
func New(config Config, from *Checkpoint) *Invalidator {
	config.Logger = cmp.Or(config.Logger, slog.Default())
	if config.Observe == nil {
		config.Observe = func(Event) {}
	}
	inv := &Invalidator{
		Config: config, expander: rules.NewExpander(config.Rules), second: newLane(),
		columns: config.Rules.WatchedColumns(), exclude: config.Rules.Excluded(),
		saveTrouble:     trouble.New(config.Logger, "cannot save the checkpoint", "the checkpoint is saved again"),
		evictionTrouble: trouble.New(config.Logger, "tagged keys can stay stale", "Redis no longer evicts tags"),
		connTrouble:     trouble.New(config.Logger, "waiting for MySQL", "following the binlog again"),
	}
	inv.Observe = func(event Event) {
		if event.Kind != EventQueued && len(event.Failed) < len(event.Keys) {
			inv.deletes.Add(1)
		}
		config.Observe(event)
	}
	inv.lastBatch = make(chan struct{})
	close(inv.lastBatch)
	inv.backlog = &backlog{Invalidator: inv, wake: make(chan struct{}, 1)}
	inv.sweeper = &sweeper{Invalidator: inv, wake: make(chan struct{}, 1), peers: sweep.NewPeers(config.Name, config.Cache, config.Source)}
	if from == nil {
		from = &Checkpoint{ID: rand.Text(), ServerID: canal.NewServerID(), Era: rand.Text(), Columns: inv.columns}
		inv.ignoreSweepRequest = true // The first sweep covers any that is there.
	}
	inv.names = &nameWatch{
		namesakes: newNamesakes(config.Name, config.Rules, from),
		taken:     trouble.New(config.Logger, "deleting keys, but vouching for no mark or filter", "no other database has this pipeline's name"),
	}
	inv.ledger = newLedger(from.Source)
	inv.view.Store(&view{shapes: from.Shapes})
	inv.completeAsOf.Store(&time.Time{})
	inv.readAsOf.Store(&time.Time{})
	inv.upstreamTrouble = trouble.New(config.Logger, "MySQL may be behind its primary or its cluster", "MySQL has caught up")
	inv.restore(from)
	for _, addr := range config.Replicas {
		inv.replicas = append(inv.replicas, inv.newReplicaLane(addr, from))
	}
	return inv
}

// Run works until ctx ends, finishes what it can, saves a checkpoint and returns nil. If the log cannot be followed,
// it does the same and returns a [*canal.HaltError]. It can be called once.
func (inv *Invalidator) Run(ctx context.Context) error {
	work, stopWork := context.WithCancel(context.WithoutCancel(ctx))
	var workers sync.WaitGroup
	tasks := []func(context.Context){
		inv.backlog.run, inv.runSecondDeletes, inv.sweeper.run, inv.watchMasters, inv.keepSaving,
		inv.answerPeers, inv.watchEviction, inv.watchFamily, inv.watchName,
	}
	for _, replica := range inv.replicas {
		tasks = append(tasks, replica.run)
	}
	for _, task := range tasks {
		workers.Go(func() { task(work) })
	}

	err := inv.follow(ctx, work)
	<-inv.lastBatch
	inv.streaming.Store(false)
	if halt, ok := errors.AsType[*canal.HaltError](err); ok && halt.Doubt != nil {
		inv.mu.Lock()
		inv.sweepOutsideLog(rules.FullSweeps(inv.Rules.Templates, halt.Doubt.Cause, halt.Doubt.Detail))
		inv.mu.Unlock()
	}
	handOver := errors.Is(context.Cause(ctx), ErrHandOver)
	if !handOver {
		for end := time.Now().Add(min(inv.SecondDelete+3*time.Second, maxDrain)); !inv.ledger.idle() && time.Now().Before(end); {
			_ = pause.For(work, 10*time.Millisecond)
		}
	}
	stopWork()
	workers.Wait()
	if saveErr := inv.save(); !handOver { // The next one tries again, and reports it.
		err = errors.Join(err, saveErr)
	}
	return err
}

// follow runs the stream, again after each rewind.
func (inv *Invalidator) follow(ctx, work context.Context) error {
	for ctx.Err() == nil {
		<-inv.lastBatch
		stream, from := inv.ledger.resume(ctx)
		inv.completeAsOf.Store(&time.Time{})
		err := inv.Source.Follow(stream, canal.Options{
			Watches: inv.Rules.Watches(), From: from.state, ServerID: inv.serverID,
			Handle: func(ctx context.Context, batch *canal.Batch) error {
				if err := inv.awaitRoom(ctx); err != nil {
					return err
				}
				inv.handle(work, batch, inv.ledger.open(from.generation, batch))
				return nil
			},
			OnConnection: func(err error) {
				inv.streaming.Store(err == nil)
				inv.connTrouble.Set(err)
			},
			OnUpstream: inv.upstreamTrouble.Set,
		})
		if stream.Err() == nil {
			return err
		}
	}
	return nil
}

func (inv *Invalidator) awaitRoom(ctx context.Context) error {
	return errors.Join(awaitRoom(ctx, inv.backlog.size), awaitRoom(ctx, inv.second.size))
}

func (inv *Invalidator) answerPeers(ctx context.Context) {
	inv.sweeper.peers.Answer(ctx, inv.Rules.Templates, inv.Schema, func() []string {
		source, _, _ := inv.names.state()
		return cmp.Or(source, &mark.Source{}).Family
	}, inv.Logger)
}
