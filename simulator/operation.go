package simulator

import (
	"bytes"
	"context"
	"errors"
	"strings"

	"github.com/cachecanal/cachecanal/strategies"
)

// Fault is something that goes wrong with one operation.
type Fault string

// The faults.
const (
	NoFault Fault = ""
	// Crash kills the process before the operation. Nothing is cleaned up.
	Crash Fault = "crash"
	// Drop fails a cache write that never arrived.
	Drop Fault = "drop"
	// LoseReply fails a write that did happen.
	LoseReply Fault = "lose-reply"
)

// These parts of a step's Action are read back by History.
const fillVerb, refusal, dropped, unanswered = "fill ", ": refused", ": fails", ": no reply"

var errInjected = errors.New("injected fault")

type operationKind int

const (
	cacheRead operationKind = iota
	cacheWrite
	databaseRead
	databaseWrite
	// internal happens inside the database, where a client's faults do not reach.
	internal
)

// operation is one atomic step against the cache or the database.
type operation struct {
	kind  operationKind
	apply func() error
	// describe is called after apply, or instead of it if the request is dropped.
	describe func() string
}

// suffers reports whether the fault can happen to the operation.
func (o operation) suffers(fault Fault) bool {
	switch fault {
	case Crash:
		return o.kind != internal
	case Drop:
		return o.kind == cacheWrite
	case LoseReply:
		return o.kind == cacheWrite || o.kind == databaseWrite
	}
	return false
}

// scheduledStore hands each call to a driver, which decides when it happens and whether it fails.
type scheduledStore struct {
	store   strategies.Store
	perform func(operation) error
}

func schedule[T any](
	s scheduledStore, kind operationKind, call func() (T, error), describe func(T) string,
) (result T, err error) {
	var reply T
	err = s.perform(operation{
		kind:     kind,
		apply:    func() (err error) { reply, err = call(); return err },
		describe: func() string { return describe(reply) },
	})
	if err != nil {
		return result, err
	}
	return reply, nil
}

func (s scheduledStore) Get(ctx context.Context, key string) ([]byte, error) {
	return schedule(s, cacheRead, func() ([]byte, error) { return s.store.Get(ctx, key) },
		func(value []byte) string { return describeGet(key, value) })
}

func (s scheduledStore) GetMany(ctx context.Context, keys []string) ([][]byte, error) {
	return schedule(s, cacheRead, func() ([][]byte, error) { return s.store.GetMany(ctx, keys) },
		func(values [][]byte) string { return describeGet(first(keys), first(values)) })
}

func (s scheduledStore) Inspect(ctx context.Context, query strategies.Query) ([]strategies.Finding, error) {
	return schedule(s, cacheRead, func() ([]strategies.Finding, error) { return s.store.Inspect(ctx, query) },
		func(found []strategies.Finding) string {
			if lag := first(found).Lag; lag > 0 {
				return describeGet(first(query.Keys), first(found).Value) + ", lag " + lag.String()
			}
			return describeGet(first(query.Keys), first(found).Value)
		})
}

func (s scheduledStore) Set(ctx context.Context, entries []strategies.Entry) error {
	return s.perform(operation{cacheWrite, func() error { return s.store.Set(ctx, entries) },
		func() string { return "SET " + nameOf(entries[0].Key) + show(entries[0].Value) }})
}

func (s scheduledStore) Claim(ctx context.Context, entries []strategies.Entry) ([][]byte, error) {
	return schedule(s, cacheWrite, func() ([][]byte, error) { return s.store.Claim(ctx, entries) },
		func(values [][]byte) string {
			entry, what := first(entries), "lease"
			if entry.Key != stockKey {
				what = "lock"
			} else if strategies.KindOf(entry.Value) != strategies.KindLease {
				what = "SET NX " + show(entry.Value)
			}
			if values == nil || bytes.Equal(first(values), entry.Value) {
				return what
			}
			return what + refusal
		})
}

func (s scheduledStore) Swap(ctx context.Context, swaps []strategies.Swap) ([]bool, error) {
	return schedule(s, cacheWrite, func() ([]bool, error) { return s.store.Swap(ctx, swaps) },
		func(made []bool) string {
			what := fillVerb + show(swaps[0].Value)
			switch swap := swaps[0]; {
			case swap.Value == nil && swap.Key != stockKey:
				what = "unlock"
			case swap.Value == nil:
				what = "release"
			case bytes.Equal(swap.Value, swap.Old):
				what = "renew"
			}
			if made == nil || made[0] {
				return what
			}
			return what + refusal
		})
}

func (s scheduledStore) Delete(ctx context.Context, keys []string) error {
	return s.perform(operation{cacheWrite, func() error { return s.store.Delete(ctx, keys) },
		func() string { return strings.TrimSpace("DEL " + nameOf(keys[0])) }})
}

func (s scheduledStore) Expiry(ctx context.Context, key string) (strategies.Expiry, error) {
	return schedule(s, cacheRead, func() (strategies.Expiry, error) { return s.store.Expiry(ctx, key) },
		func(strategies.Expiry) string { return "PTTL" })
}

func describeGet(key string, value []byte) string {
	if value == nil {
		return "GET " + nameOf(key) + "→ miss"
	}
	return "GET " + nameOf(key) + "→ " + show(value)
}

// nameOf names a key in a timeline, where the scenario's own needs no name.
func nameOf(key string) string {
	if key == stockKey {
		return ""
	}
	return key + " "
}

// show returns a key's contents as a timeline has them.
func show(stored []byte) string {
	switch strategies.KindOf(stored) {
	case strategies.KindValue:
		return string(stored)
	case strategies.KindMiss:
		return "no row"
	default:
		return "lease"
	}
}

func first[T any](items []T) (item T) {
	if len(items) > 0 {
		item = items[0]
	}
	return item
}
