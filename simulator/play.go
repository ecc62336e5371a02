package simulator

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cachecanal/cachecanal/strategies"
)

// Servers are what a schedule runs against. The cache starts empty.
type Servers struct {
	Store    strategies.Store
	Database Database
}

// maxMoves cuts off a schedule that may never end, such as one where a reader polls while another stalls.
const maxMoves = 300

// play is one run of a scenario, in which a chooser picks each move.
type play struct {
	ctx      context.Context
	scenario Scenario
	world    *world
	servers  Servers
	// memory is the simulated cache, which servers has unless it was given another.
	memory *MemoryStore
	store  strategies.Store
	// daemon is nil unless one is running. lastDelete is the latest of its deletes.
	daemon     *daemon
	lastDelete *part
	actors     []*actor
	writing    int
	faulted    bool
	bounded    bool
	history    History
	// err is a failure of the real servers or of the chooser.
	err error
}

// part is an actor's role in a play.
type part struct {
	id             string
	reader, writer bool
	// follows is the reader, or the daemon's delete, that starts before this one. They are alike, so other orders would add nothing.
	follows *part
	started bool
	next    *operation
	fault   Fault
}

// move lets an actor take its next step, or, with no actor, lets time pass.
type move struct {
	actor *actor
	fault Fault
}

func partOf(a *actor) *part { return a.role.(*part) }

func (m move) String() string {
	switch {
	case m.actor == nil:
		return "time"
	case m.fault == NoFault:
		return partOf(m.actor).id
	}
	return partOf(m.actor).id + ":" + string(m.fault)
}

// runner runs one schedule after another, and keeps its memory between them.
type runner struct {
	workers
	last History
}

// run runs one schedule, on simulated servers if it is given none. The history is valid until the next run.
func (r *runner) run(
	ctx context.Context, strategy strategies.Strategy, scenario Scenario, servers *Servers,
	choose func([]move) (move, error),
) (History, error) {
	p := &play{ctx: ctx, scenario: scenario}
	p.world = &world{random: rand.New(rand.NewPCG(1, 1)), workers: &r.workers, onSpawn: p.admit, onExit: func(*actor) {}}
	p.memory = NewMemoryStore(func() time.Duration { return p.world.now })
	p.servers = *cmp.Or(servers, &Servers{
		Store:    p.memory,
		Database: &memoryDatabase{stock: [3]int{InitialStock, InitialStock, InitialStock}},
	})
	p.store = scheduledStore{p.servers.Store, p.perform}
	p.history = History{Schedule: r.last.Schedule[:0], Steps: r.last.Steps[:0]}
	defer p.dismiss()
	if err := p.cast(strategy); err != nil {
		return History{}, err
	}
	p.record(Step{Action: "start"})
	var moves []move
	for p.world.settle(); p.err == nil; p.world.settle() {
		moves = p.appendMoves(moves[:0])
		if len(moves) == 0 {
			break
		}
		if len(p.history.Schedule) == maxMoves {
			p.history.CutShort = true
			break
		}
		chosen, err := choose(moves)
		if err != nil {
			p.history.CutShort, p.err = true, err
			break
		}
		p.make(chosen)
	}
	p.history.judge()
	r.last = p.history
	return p.history, p.err
}

func (p *play) admit(a, _ *actor) {
	if a.role == nil {
		a.role = &part{}
	}
	if partOf(a).id == "" {
		partOf(a).id = p.newID(a.process.name)
	}
	p.actors = append(p.actors, a)
}

// newID names an actor after its process, with a number if it is not the first there.
func (p *play) newID(process string) string {
	id, earlier := strings.ReplaceAll(process, " ", "-"), 0
	for _, other := range p.actors {
		if other.process.name == process {
			earlier++
		}
	}
	if earlier > 0 {
		id += "." + strconv.Itoa(earlier+1)
	}
	return id
}

// dismiss unwinds the actors that are left, to free their workers.
func (p *play) dismiss() {
	for _, a := range p.actors {
		a.process.dead = true
		p.world.resume(a)
	}
}

func ready(a *actor) bool { return !a.process.dead && partOf(a).next != nil }

func (p *play) appendMoves(moves []move) []move {
	timeMayPass := true
	for _, a := range p.actors {
		role := partOf(a)
		waitsToStart := !role.started &&
			(role.follows != nil && !role.follows.started || role.reader && p.scenario.ReadAfterWrite && p.writing > 0)
		if !ready(a) || waitsToStart {
			continue
		}
		moves = append(moves, move{actor: a})
		// A writer that dies before its first step is no writer.
		if fault := p.scenario.Fault; !p.faulted && role.next.suffers(fault) &&
			(fault != Crash || role.writer && role.started || p.isWritersTask(a)) {
			moves = append(moves, move{a, fault})
		}
		if role.reader && role.started && !p.scenario.SlowReaders {
			timeMayPass = false
		}
	}
	if timeMayPass && len(p.nextTimers()) > 0 {
		moves = append(moves, move{})
	}
	return moves
}

// isWritersTask reports whether a is background work in a writer's process.
func (p *play) isWritersTask(a *actor) bool {
	return slices.ContainsFunc(p.actors, func(other *actor) bool {
		return other != a && other.process == a.process && partOf(other).writer
	})
}

// nextTimers returns the timers that are due first. A process that stalls holds up its own AfterFuncs, as a paused
// one does: otherwise a stalled reader would renew its lease without end.
func (p *play) nextTimers() (due []*timer) {
	for _, t := range p.world.timers {
		owner := t.actor.process
		if !t.pending() || owner.dead ||
			t.f != nil && slices.ContainsFunc(p.actors, func(a *actor) bool { return a.process == owner && ready(a) }) {
			continue
		}
		if len(due) == 0 || t.at < due[0].at {
			due = append(due[:0], t)
		} else if t.at == due[0].at {
			due = append(due, t)
		}
	}
	slices.SortFunc(due, func(a, b *timer) int { return a.seq - b.seq })
	return due
}

func (p *play) make(m move) {
	p.history.Schedule = append(p.history.Schedule, m.String())
	if m.actor != nil {
		partOf(m.actor).fault = m.fault
		p.faulted = p.faulted || m.fault != NoFault
		p.world.resume(m.actor)
		return
	}
	due, before := p.nextTimers(), p.world.now
	for _, t := range due {
		p.world.fire(t)
	}
	p.record(Step{Lane: due[0].actor.process.name, Action: "waits " + (p.world.now - before).String(), Wait: true})
}

// perform waits for the current actor's turn, and then carries out its operation.
func (p *play) perform(o operation) error {
	a := p.world.living()
	role := partOf(a)
	role.next = &o
	p.world.park()
	role.next, role.started = nil, true

	step := Step{Lane: a.process.name, Fault: role.fault}
	if role.fault == Crash {
		step.Action, a.process.dead = "CRASH", true
		p.record(step)
		panic(killed{})
	}
	if role.fault != Drop {
		if err := o.apply(); err != nil {
			p.err = cmp.Or(p.err, err)
			return err
		}
	}
	step.Action = o.describe()
	switch role.fault {
	case Drop:
		step.Action += dropped
	case LoseReply:
		step.Action += unanswered
	}
	p.record(step)
	if role.fault != NoFault {
		return errInjected
	}
	return nil
}

// record adds a step, with what the servers hold after it.
func (p *play) record(step Step) {
	found, cacheErr := p.servers.Store.Inspect(p.ctx, strategies.Query{Keys: []string{stockKey}, Tags: p.tags()})
	stock, databaseErr := p.servers.Database.Read(p.ctx, Primary)
	p.err = cmp.Or(p.err, cacheErr, databaseErr)
	step.Cache, step.Database = show(first(found).Value), stock
	step.PastBound = p.bounded && p.world.now > maxStaleness
	p.history.Steps = append(p.history.Steps, step)
}

// Replay runs one schedule, as [History] lists it, against servers, or against the simulated ones if that is nil.
// With a [ScheduleError] it returns the history up to there.
func Replay(
	ctx context.Context, strategy strategies.Strategy, scenario Scenario, schedule []string, servers *Servers,
) (History, error) {
	if err := scenario.validate(); err != nil {
		return History{}, fmt.Errorf("scenario %q: %w", scenario.Name, err)
	}
	var r runner
	defer r.close()
	made := 0
	history, err := r.run(ctx, strategy, scenario, servers, func(moves []move) (move, error) {
		made++
		if made > len(schedule) {
			return move{}, ScheduleError(fmt.Sprintf("the schedule ends early: continue it with one of %v", moves))
		}
		i := slices.IndexFunc(moves, func(m move) bool { return m.String() == schedule[made-1] })
		if i < 0 {
			return move{}, ScheduleError(fmt.Sprintf(
				"move %d of the schedule is %q, but only %v can happen there", made, schedule[made-1], moves))
		}
		return moves[i], nil
	})
	history.caption()
	if err == nil && made < len(schedule) {
		err = ScheduleError(fmt.Sprintf("everyone is done after move %d of the schedule's %d", made, len(schedule)))
	}
	return history, err
}

// ScheduleError says that a schedule cannot happen.
type ScheduleError string

func (e ScheduleError) Error() string { return string(e) }
