// Package sweep walks over a cache and deletes the keys of some templates, where a change's own keys are not known.
package sweep

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/invalidator/redisstore"
	"github.com/cachecanal/cachecanal/invalidator/rules"
	"github.com/cachecanal/cachecanal/invalidator/target"
)

// The default pace of a sweep, in keys a second. Each deleted key may become a database read.
const (
	DefaultScanRate   = 200_000
	DefaultDeleteRate = 20_000
)

// scanStep is how many keys one SCAN looks at. Redis serves nobody else meanwhile, for about 0.2 ms.
const scanStep = 250

// errCacheChanged means that keys may have moved past the cursor.
var errCacheChanged = errors.New("a Redis master restarted, or slots moved, during the sweep")

// Pass is one walk over the cache that carries out sweeps.
type Pass struct {
	Cache *redisstore.Store
	// Source is asked about keys that may be someone else's, and about those that a selective sweep may spare.
	Source  *canal.Source
	Catalog *canal.Catalog
	Shapes  rules.Shapes
	// Examine, if set, tells which keys with no row are copies of one. Without it, those that hold their template's
	// separator are spared, and the others taken.
	Examine rules.Examiner
	// Peers, if set, lets a selective sweep spare the keys of other shards.
	Peers *Peers
	// ScanRate and DeleteRate are in keys a second. Zero is the default.
	ScanRate, DeleteRate int
	// DryRun deletes nothing.
	DryRun bool
	// OnStep, if set, is told after each step roughly how many keys it looked at, and which it took.
	// Its error ends the pass.
	OnStep func(scanned int, taken []target.Target) error
	// Spared is set by Run.
	Spared []*Spared
	// Failed has, after Run, the reason for each template whose sweep must be run again.
	Failed map[*rules.Template]error
	// Scanning is how long Run was busy with Redis, without its waits for the database.
	Scanning time.Duration
	// TakenLater counts the keys that a dry run would have taken in a second walk, and did not give to OnStep.
	TakenLater int

	// Dropped has the last tables of the rules that have none any more.
	Dropped map[*rules.CompiledRule][]*canal.Table
}

// Run carries out the sweeps. After an error they can be run again, and have noted the masters that are done.
func (p *Pass) Run(ctx context.Context, sweeps rules.Sweeps) (err error) {
	began := time.Now()
	defer func() {
		p.Scanning, p.Failed = time.Since(began), map[*rules.Template]error{}
		for template := range sweeps {
			if err != nil {
				p.Failed[template] = err
			}
		}
	}()
	for {
		p.Spared = nil
		err := p.walk(ctx, sweeps)
		// A key may have been spared before one with a row showed that its encoding is the template's.
		again := false
		p.Spared = slices.DeleteFunc(p.Spared, func(s *Spared) bool {
			sweep := sweeps[s.Template]
			early := s.drop(sweep.Encodings)
			if early > 0 || err != nil && sweep.IsFirst() {
				sweep.Done, again = nil, true
			}
			if p.DryRun {
				p.TakenLater += early
			}
			return s.Count == 0
		})
		if !again || err != nil || p.DryRun {
			return err
		}
	}
}

func (p *Pass) walk(ctx context.Context, sweeps rules.Sweeps) error {
	layout, err := p.Cache.Layout(ctx)
	if err != nil {
		return err
	}
	masters, err := p.Cache.Masters(ctx)
	if err != nil {
		return err
	}
	for _, sweep := range sweeps {
		if sweep.Layout != layout {
			sweep.Layout, sweep.Done = layout, nil
		}
	}
	limiter := func(perSecond, standard int) *rate.Limiter {
		return rate.NewLimiter(rate.Limit(cmp.Or(perSecond, standard)), scanStep)
	}
	walk := walk{Pass: p, scans: limiter(p.ScanRate, DefaultScanRate), deletes: limiter(p.DeleteRate, DefaultDeleteRate)}
	var failures []error
	var swept []string
	for _, master := range masters {
		identity, err := walk.master(ctx, master, sweeps)
		if err != nil {
			failures = append(failures, err)
			continue
		}
		swept = append(swept, identity)
	}
	if after, err := p.Cache.Layout(ctx); err != nil {
		return err
	} else if after != layout {
		return errCacheChanged
	}
	for _, sweep := range sweeps {
		sweep.Done = slices.Compact(slices.Sorted(slices.Values(slices.Concat(sweep.Done, swept))))
	}
	return errors.Join(failures...)
}

type walk struct {
	*Pass
	scans, deletes *rate.Limiter
}

func (w walk) master(ctx context.Context, master *redisstore.Master, sweeps rules.Sweeps) (identity string, err error) {
	// A cursor means nothing to another process, and a connection cannot outlive its server.
	conn := master.Client.Conn()
	defer conn.Close()
	if identity, err = master.Identify(ctx, conn); err != nil {
		return "", err
	}
	templates := slices.DeleteFunc(sweeps.Templates(), func(t *rules.Template) bool { return slices.Contains(sweeps[t].Done, identity) })
	if len(templates) > 0 {
		if err := newScan(w, master.Addr, conn, templates, sweeps).run(ctx); err != nil {
			return "", fmt.Errorf("sweep Redis at %s: %w", master.Addr, err)
		}
	}
	after, err := master.Identify(ctx, conn)
	if err != nil {
		return "", err
	}
	migrating, err := master.Migrating(ctx)
	if err == nil && (after != identity || migrating) {
		err = errCacheChanged
	}
	return identity, err
}
