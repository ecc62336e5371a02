package invalidator

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/internal/mark"
	"github.com/cachecanal/cachecanal/internal/text"
	"github.com/cachecanal/cachecanal/invalidator/core"
	"github.com/cachecanal/cachecanal/invalidator/redisstore"
	"github.com/cachecanal/cachecanal/invalidator/rules"
)

// Readers take any mark or filter of their pipeline's name for their own database's. So each mark says which database
// its daemon follows, and a daemon that finds another database's under its name vouches for nothing. A daemon that has
// stopped counts too: its application still reads.

const (
	namesakePeriod = time.Second
	familyPeriod   = 5 * time.Second
	// runningFor is how long after its last mark a daemon counts as running.
	runningFor = 5 * time.Second
	// failoverGrace is how long two daemons of one database can seem to follow different ones.
	failoverGrace = 30 * time.Second
	// maxRemembered is how many daemons are remembered before those with no mark are forgotten.
	maxRemembered = 64
)

// ErrNameTaken is wrapped by the error for a daemon of another database that is running under this pipeline's name.
var ErrNameTaken = errors.New("is taken")

// namesake is another daemon's mark under this pipeline's name.
type namesake struct {
	Source    *mark.Source `json:"source"`
	Covers    []string     `json:"covers"`
	WrittenAt int64        `json:"written_at"`
}

// namesakes judges the other daemons of one pipeline's name. It does no I/O.
type namesakes struct {
	name, id string
	own      mark.Source
	covers   []string
	// twins says, by ID, whether a daemon followed this database when that could last be told. It is never modified.
	twins map[string]bool
	// apartSince is when a twin began to show another database.
	apartSince map[string]time.Time
}

func newNamesakes(name string, set *rules.Set, from *core.Checkpoint) *namesakes {
	n := &namesakes{name: name, covers: set.Covers()}
	if from != nil {
		n.id, n.twins = from.ID, from.Twins
	}
	n.own.Schemas = map[string][]int{}
	for _, template := range set.Templates {
		if i, covered := slices.BinarySearch(n.covers, mark.EncodePrefix(template.Prefix)); covered {
			for _, tables := range template.Rule.Reads(nil) {
				if schema := tables.Database(); !slices.Contains(n.own.Schemas[schema], i) {
					n.own.Schemas[schema] = append(n.own.Schemas[schema], i)
				}
			}
		}
	}
	return n
}

var localAddress = regexp.MustCompile(`^(/|localhost:|127\.|\[::1\])`)

// setFamily takes the outcome of [canal.Source.Family] at addr. After an error the last names stay.
func (n *namesakes) setFamily(addr string, names []string, err error) {
	if localAddress.MatchString(addr) {
		machine, _ := os.Hostname()
		addr += " on " + machine
	}
	n.own.Addr, n.own.Current = addr, err == nil
	if err == nil {
		n.own.Family = names
	}
}

// otherSchema reports whether the daemon names the same keys from another schema. A rule that only one of the two has
// so far, as while it is rolled out, is no sign of that.
func (n *namesakes) otherSchema(other namesake) bool {
	theirs := schemasByPrefix(other.Source.Schemas, other.Covers)
	for prefix, own := range schemasByPrefix(n.own.Schemas, n.covers) {
		if text.LacksAny(own, theirs[prefix]) && text.LacksAny(theirs[prefix], own) {
			return true
		}
	}
	return false
}

func schemasByPrefix(schemas map[string][]int, covers []string) map[string][]string {
	byPrefix := map[string][]string{}
	for schema, indexes := range schemas {
		for _, i := range indexes {
			if 0 <= i && i < len(covers) {
				byPrefix[covers[i]] = append(byPrefix[covers[i]], schema)
			}
		}
	}
	return byPrefix
}

// judge takes the marks by ID, and returns a problem for each daemon of another database. now is by Redis's clock.
func (n *namesakes) judge(marks map[string]string, now time.Time) (problem error) {
	others, twins, apartSince := map[string]namesake{}, map[string]bool{}, map[string]time.Time{}
	// A mark that is gone may come back, as after a restart of Redis.
	maps.Copy(twins, n.twins)
	if len(twins) > maxRemembered {
		maps.DeleteFunc(twins, func(id string, _ bool) bool { return marks[id] == "" })
	}
	for id, text := range marks {
		var other namesake
		if id == n.id || json.Unmarshal([]byte(text), &other) != nil || other.Source == nil {
			continue
		}
		if !canal.Related(n.own.Family, other.Source.Family) || n.otherSchema(other) {
			others[id] = other
			continue
		}
		twins[id] = true
		for _, theirs := range other.Source.Twins {
			if _, known := twins[theirs]; !known && marks[theirs] != "" && theirs != n.id {
				twins[theirs] = true
			}
		}
	}
	for _, id := range slices.Sorted(maps.Keys(others)) {
		other := others[id]
		age := now.Sub(time.UnixMilli(other.WrittenAt))
		running := age < runningFor && other.Source.Current
		if _, known := twins[id]; running && n.own.Current {
			apartSince[id] = cmp.Or(n.apartSince[id], now)
			twins[id] = twins[id] && now.Sub(apartSince[id]) < failoverGrace
		} else if !known { // Its server may since have been replaced behind the address.
			twins[id] = other.Source.Addr == n.own.Addr && !n.otherSchema(other)
		}
		if !twins[id] && age < mark.AbandonedAfter {
			problem = errors.Join(problem, n.explain(id, other, running))
		}
	}
	n.twins, n.apartSince = twins, apartSince
	n.own.Twins = slices.DeleteFunc(slices.Sorted(maps.Keys(twins)), func(id string) bool { return !twins[id] || marks[id] == "" })
	return problem
}

func (n *namesakes) explain(id string, other namesake, running bool) error {
	schemas := strings.Join(slices.Sorted(maps.Keys(other.Source.Schemas)), ", ")
	database := fmt.Sprintf("another database (%.200s at %s)", text.Key(schemas), text.Key(other.Source.Addr))
	rename := fmt.Sprintf("give one of the two its own, as in name: %s-2, remove that one's checkpoint if it has run, and give its "+
		"application's Options.Pipeline the same", n.name)
	if running {
		return fmt.Errorf("the name %s %w on this Redis by a daemon of %s, so each would vouch for the other's keys; fix: %s",
			n.name, ErrNameTaken, database, rename)
	}
	return fmt.Errorf("a daemon of %s, which has stopped or cannot reach it, has the name %s on this Redis, so its readers would believe "+
		"this one; fix: if that database is still in use, %s; then, or if it was this one's old primary, stop that daemon and run "+
		"this on Redis (on each shard of a ring): HDEL %s %s", database, n.name, rename, mark.Key(n.name, "0"), text.Key(id))
}

// CheckName returns a problem if a daemon of another database has the pipeline's name on the cache. It returns nothing
// where a server does not answer, which has a check of its own. checkpoint may be nil.
func CheckName(ctx context.Context, name string, source *canal.Source, cache *redisstore.Store, set *rules.Set, checkpoint *core.Checkpoint) error {
	marks, now, err := cache.Marks(ctx, name)
	if err != nil || len(marks) == 0 {
		return nil //nolint:nilerr // See above.
	}
	family, err := source.Family(ctx)
	if err != nil {
		return nil //nolint:nilerr // See above.
	}
	n := newNamesakes(name, set, checkpoint)
	n.setFamily(source.Addr(), family, nil)
	return n.judge(marks, now)
}
