package faults

import (
	"errors"
	"slices"
	"time"

	"github.com/cachecanal/cachecanal/invalidator/core"
	"github.com/cachecanal/cachecanal/invalidator/target"
)

var (
	errKafka      = errors.New("the brokers do not answer")
	errUnreadable = errors.New("the account cannot read the topic")
)

// kafka is the retry topic, with one partition, and its consumer group.
type kafka struct {
	exists bool
	// jobs are those past the committed offset. One that is nil has been lost, or cannot be read.
	jobs [][]target.Target
	// down fails at once, and hung after a wait. While unreadable, jobs are stored and not carried out.
	down, hung, unreadable outage
	consuming              bool
	// publishedAt is when each item was last in a job.
	publishedAt [len(items)]instant
}

func (w *world) kafkaAnswers() bool { return !w.during(w.kafka.down) && !w.during(w.kafka.hung) }

func (w *world) kafkaWait() time.Duration { return min(w.kafka.hung.until-w.now, 10*time.Second) }

func (p *process) publish(a core.Publish) {
	p.request(func(fate fate) {
		up := p.kafkaAnswers()
		if up && fate != droppedRequest {
			p.kafka.jobs = append(p.kafka.jobs, a.Targets)
			for _, t := range a.Targets {
				if item, ok := itemOf(t); ok {
					p.kafka.publishedAt[item] = p.now
				}
			}
			p.startConsumer()
		}
		p.reply(fate, p.kafkaWait(), core.Published{ID: a.ID, Err: errorIf(!up || fate.fails(), errKafka)}, nil)
	})
}

func (p *process) checkQueue(a core.CheckQueue) {
	p.request(func(fate fate) {
		checked, wait := core.QueueChecked{ID: a.ID}, time.Duration(0)
		switch {
		case !a.Backlog:
		case !p.kafkaAnswers() || fate.fails():
			checked.Err, wait = errKafka, p.kafkaWait()
		default:
			checked.Jobs, checked.Drained = int64(len(p.kafka.jobs)), len(p.kafka.jobs) == 0
			checked.Err = errorIf(!checked.Drained && p.during(p.kafka.unreadable), errUnreadable)
		}
		if m := p.cache.masters[0]; p.answers(m) && !fate.fails() {
			checked.Request = p.client.server(m).request
		} else {
			checked.RequestErr = errRedis
		}
		p.reply(fate, wait, checked, nil)
	})
}

func (w *world) startConsumer() {
	if !w.kafka.consuming {
		w.kafka.consuming = true
		w.repeat(func() time.Duration { return w.between(5*ms, 300*ms) }, w.consume)
	}
}

// consume carries out jobs in order until one fails, and reports whether any are left.
func (w *world) consume() bool {
	k := &w.kafka
	for left := 1 + w.IntN(20) + len(k.jobs)/50; left > 0 && len(k.jobs) > 0 && w.kafkaAnswers() && !w.during(k.unreadable); left-- {
		if m := w.cache.masters[0]; k.jobs[0] == nil {
			if !w.takesDeletes(m) || w.during(m.full) {
				break
			}
			m.request = core.SweepRequest{ID: w.newName("request"), Reason: "jobs were lost"}
			w.note("a consumer leaves %s", m.request.ID)
			k.jobs = slices.DeleteFunc(k.jobs, func(job []target.Target) bool { return job == nil })
			continue
		}
		a := attempt{client: &client{world: w}, since: w.now}
		for _, t := range k.jobs[0] {
			a.delete(t)
		}
		if len(a.failures) > 0 {
			break
		}
		k.jobs = k.jobs[1:]
	}
	k.consuming = len(k.jobs) > 0
	return k.consuming
}

// loseJobs reports whether there were any to lose.
func (k *kafka) loseJobs(from, to int) bool {
	clear(k.jobs[from:to])
	return from < to
}
