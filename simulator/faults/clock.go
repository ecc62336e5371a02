package faults

import (
	"container/heap"
	"math"
	"math/rand/v2"
	"time"
)

// instant is a virtual time, counted from origin. Zero is before every run.
type instant = time.Duration

const (
	never = instant(math.MaxInt64 / 2)
	ms    = time.Millisecond
)

var origin = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// clock has the time, what is due later, and the run's only source of chance.
type clock struct {
	*rand.Rand
	now    instant
	agenda agenda
	added  int
}

// appointment is something to do. Those of one instant keep the order in which they were made.
type appointment struct {
	at    instant
	order int
	do    func()
}

type agenda []*appointment

func (a agenda) Len() int      { return len(a) }
func (a agenda) Swap(i, j int) { a[i], a[j] = a[j], a[i] }
func (a agenda) Less(i, j int) bool {
	return a[i].at < a[j].at || a[i].at == a[j].at && a[i].order < a[j].order
}
func (a *agenda) Push(x any) { *a = append(*a, x.(*appointment)) }
func (a *agenda) Pop() any {
	last := (*a)[len(*a)-1]
	*a = (*a)[:len(*a)-1]
	return last
}

func (c *clock) after(wait time.Duration, do func()) {
	c.added++
	heap.Push(&c.agenda, &appointment{c.now + max(wait, 0), c.added, do})
}

// repeat calls do after each pause, for as long as it returns true.
func (c *clock) repeat(pause func() time.Duration, do func() bool) {
	var again func()
	again = func() {
		if do() {
			c.after(pause(), again)
		}
	}
	c.after(pause(), again)
}

func (c *clock) advance() {
	next := heap.Pop(&c.agenda).(*appointment)
	c.now = next.at
	next.do()
}

func (c *clock) time() time.Time { return origin.Add(c.now) }

func (c *clock) oneIn(n int) bool { return c.IntN(n) == 0 }

// between is as likely to be in any doubling of the range as in any other, so races and long waits both occur.
func (c *clock) between(shortest, longest time.Duration) time.Duration {
	return time.Duration(float64(shortest) * math.Pow(float64(longest)/float64(shortest), c.Float64())).Truncate(time.Microsecond)
}

// hop is how long a healthy network takes one way.
func (c *clock) hop() time.Duration { return time.Duration(50+c.IntN(1000)) * time.Microsecond }

func pick[T any](c *clock, choices ...T) T { return choices[c.IntN(len(choices))] }

// outage is a condition that lasts until an instant.
type outage struct{ until instant }

func (c *clock) during(o outage) bool { return c.now < o.until }
