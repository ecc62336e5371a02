package canal

import (
	"fmt"
	"time"
)

// Seconds_Behind_Source is zero whenever the applier has nothing to do, be the receiver cut off, slow, or fed by a
// replica that has stopped. So a channel's lag is worked out from what it is seen to receive and then to apply.

// lagLimit is the most that a replica which counts as caught up is known to be behind.
const lagLimit = 3 * time.Second

// provenance says where and when a transaction was first run. The time is to the second, by that server's clock.
type provenance struct {
	serverID, unixTime uint32
}

// receipt is what a channel had received at one look.
type receipt struct {
	at       time.Time
	received Point
	// heard is a time after which the source has sent something. After drained it has had nothing more to send.
	heard, drained time.Time
}

// channelLag follows one channel from look to look. It does no I/O, and reads no clock.
type channelLag struct {
	last channel
	// began is the first look, and disconnected the last one at which the receiver was.
	began, disconnected time.Time
	// latest is the last look, and applied the last one whose position has been applied.
	latest, applied receipt
	waiting         []receipt

	// newest is the latest transaction that has come through. relayed is set if the source had it from another.
	newest  provenance
	relayed bool
	// late is how long after its commit it was received. What comes without a transaction, as when a filter drops
	// it, is taken to be as late. But that is unsure after a break.
	late   time.Duration
	unsure bool
	// lateSince is when transactions began to be later than lagLimit.
	lateSince time.Time
	// readerBehind is set if there may be a much newer transaction, which we have yet to read.
	readerBehind bool

	// asOf is a time such that every commit that was visible on the primary then has been applied.
	asOf time.Time
}

// observe takes the channel as it was read after now, and the newest transaction that may have come through it.
func (l *channelLag) observe(now time.Time, ch channel, newest provenance, readerBehind bool) {
	if l.began.IsZero() || ch.source != l.last.source || ch.sourceID != l.last.sourceID || ch.received.Compare(l.last.received) < 0 {
		*l = channelLag{began: now, disconnected: l.latest.at, relayed: ch.relayed, asOf: l.asOf}
	} else if ch.receiver == "Yes" && l.last.receiver == "Yes" {
		l.receive(now, ch)
	}
	if ch.receiver != "Yes" {
		l.disconnected = now
	}
	l.last, l.latest.at, l.latest.received, l.readerBehind = ch, now, ch.received, readerBehind
	if n := len(l.waiting); n == maxSamples || n > 0 && l.waiting[n-1].received == ch.received {
		l.waiting = l.waiting[:n-1]
	}
	l.waiting = append(l.waiting, l.latest)
	for len(l.waiting) > 0 && l.waiting[0].received.Compare(ch.applied) <= 0 {
		l.applied, l.waiting = l.waiting[0], l.waiting[1:]
	}
	isNew := newest != l.newest && newest != provenance{}
	if isNew {
		l.newest, l.relayed = newest, newest.serverID != ch.sourceID
	}
	l.vouch(isNew || l.unsure || readerBehind)
	l.unsure = l.unsure && !isNew || l.applied.heard.IsZero() || ch.receiver != "Yes" || l.silence(now) > ch.period
}

// receive notes what has come from the source since the last look.
func (l *channelLag) receive(now time.Time, ch channel) {
	neverBroken := l.latest.heard.IsZero() && l.disconnected.IsZero() && l.silence(now) <= ch.period
	switch {
	case ch.received != l.last.received:
		l.latest.heard = l.latest.at
	case ch.heartbeats != l.last.heartbeats && ch.heartbeats != "0":
		l.latest.heard, l.latest.drained, l.unsure = l.latest.at, l.latest.at, false
	case neverBroken, ch.heartbeats == "" && l.silence(now) > ch.timeout:
		// We could not have seen its last heartbeat, but the replica would have hung up had there been none.
		l.latest.drained = later(l.latest.drained, now.Add(-ch.timeout))
	}
}

// vouch moves asOf on. With measure, it believes no more than the newest transaction shows.
func (l *channelLag) vouch(measure bool) {
	heard := l.applied.heard
	// A source that is a replica sends heartbeats however far behind it is. Only its transactions tell.
	if !l.relayed {
		l.asOf = later(l.asOf, l.applied.drained)
	}
	switch {
	case heard.IsZero(), l.relayed && l.newest == provenance{}:
		return
	case !l.relayed && !heard.After(l.applied.drained), l.newest == provenance{}:
		l.late = 0
	case l.relayed, measure:
		l.late = max(heard.Sub(time.Unix(int64(l.newest.unixTime), 0)), 0)
	}
	if l.asOf = later(l.asOf, heard.Add(-l.late)); l.late <= lagLimit || l.readerBehind {
		l.lateSince = time.Time{}
	} else if l.lateSince.IsZero() {
		l.lateSince = heard
	}
}

func (l *channelLag) silence(now time.Time) time.Duration {
	return now.Sub(later(l.latest.heard, later(l.began, l.disconnected)))
}

// problem says why the replica at addr is behind, if it is by more than the wait for a heartbeat.
func (l *channelLag) problem(now time.Time, addr string) error {
	const usePrimary = "point mysql.addr at the primary"
	ch := l.last
	explain := func(cause, fix string) error {
		return fmt.Errorf("the replica at %s %s; fix: %s", addr, cause, fix)
	}
	restart := func(cause, when string) error {
		if ch.errorNumber != "" {
			cause += ", with error " + ch.errorNumber
		}
		return explain(cause, fmt.Sprintf("STOP REPLICA%[1]s; START REPLICA%[1]s; -- on it%[2]s. If it is now the primary: "+
			"STOP REPLICA%[1]s; RESET REPLICA ALL%[1]s", ch.clause, when))
	}
	unapplied := now.Sub(later(l.began, l.applied.at))
	switch {
	case !ch.applying || ch.receiver == "No":
		return restart("has stopped replicating", ", once any error is mended")
	case ch.receiver != "Yes":
		return restart("is not connected to its source "+ch.source, ", once the source answers")
	case ch.heartbeats != "" && l.silence(now) > ch.period+lagLimit:
		return restart(fmt.Sprintf("has had no heartbeat from its source %s for %s", ch.source, l.silence(now).Round(time.Second)), "")
	case unapplied > lagLimit && ch.delay > 0:
		return explain(fmt.Sprintf("is set to apply changes %s late", ch.delay), usePrimary+", or at a replica with no delay")
	case unapplied > lagLimit:
		return explain(fmt.Sprintf("has not applied what it received %s ago", unapplied.Round(time.Second)), "let it catch up, or "+usePrimary)
	case l.relayed && !l.readerBehind && now.Sub(later(l.began, l.asOf)) > lagLimit:
		return explain(fmt.Sprintf("has had no recent transaction through %s, which is itself a replica and may be behind", ch.source),
			usePrimary+" or a direct replica of it, or write a row on the primary every second")
	case !l.lateSince.IsZero() && l.applied.heard.Sub(l.lateSince) > lagLimit:
		return explain(fmt.Sprintf("receives transactions %s after their commit", l.late.Round(time.Second)),
			"mend its link to "+ch.source+", synchronise that machine's clock with this one's, or "+usePrimary)
	}
	return nil
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}
