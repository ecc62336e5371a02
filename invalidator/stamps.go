package invalidator

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/cachecanal/cachecanal/internal/mark"
	"github.com/cachecanal/cachecanal/invalidator/redisstore"
)

// A cache can go back in time and keep its identity, as behind a proxy. Then it has an older mark than the last one
// that it acknowledged. Stamps cover what the mark alone would miss: a shard that does not hold the mark, and a
// rollback between reading the old mark and overwriting it.

// Acknowledged is what the masters are known to have stored. Its maps are never modified.
type Acknowledged struct {
	// Serials has that of the mark and of each stamp, by master's address and by key.
	Serials map[string]map[string]int64 `json:"serials,omitempty"`
	// Rollbacks counts the times that they held less.
	Rollbacks int `json:"rollbacks,omitempty"`
}

// record is what one key holds of this daemon's.
type record struct {
	key string
	// Stamp is the last one that holds, or as much of the mark.
	mark.Stamp
	missing bool
	// field is the one to write next.
	field string
}

// records are those of one master.
type records struct {
	mark   record
	stamps []record
}

func (r records) all() []record { return append(slices.Clip(r.stamps), r.mark) }

func stampFields(daemon string) []string { return []string{daemon + ":0", daemon + ":1"} }

// readRecords takes what it cannot read for missing.
func (inv *Invalidator) readRecords(ctx context.Context, conn *redis.Conn, master *redisstore.Master) (found records, err error) {
	pipeline, fields := conn.Pipeline(), stampFields(inv.id)
	found.mark = record{key: mark.Key(inv.Name, master.Tag), field: inv.id}
	own := pipeline.HMGet(ctx, found.mark.key, inv.id)
	var pairs []*redis.SliceCmd
	for _, tag := range master.ShardTags() {
		pairs = append(pairs, pipeline.HMGet(ctx, mark.StampKey(inv.Name, tag), fields...))
	}
	_, err = pipeline.Exec(ctx)
	for i, tag := range master.ShardTags() {
		found.stamps = append(found.stamps, lastStamp(mark.StampKey(inv.Name, tag), fields, pairs[i].Val()))
	}
	var m struct {
		Version int `json:"version"`
		mark.Stamp
	}
	if found.mark.missing = !decodeField(own.Val(), 0, &m) || m.Version != mark.Version; !found.mark.missing {
		found.mark.Stamp = m.Stamp
	}
	return found, err
}

func decodeField(values []any, i int, into any) bool {
	if i >= len(values) {
		return false
	}
	text, _ := values[i].(string)
	return json.Unmarshal([]byte(text), into) == nil
}

// lastStamp picks the newer of a key's two stamps, unless the cache went back under it.
func lastStamp(key string, fields []string, values []any) record {
	pair := make([]mark.Stamp, 2)
	for i := range pair {
		if !decodeField(values, i, &pair[i]) {
			pair[i] = mark.Stamp{}
		}
	}
	last := 0
	if pair[1].Serial > pair[0].Serial {
		last = 1
	}
	if !pair[last].Linked(pair) {
		last = 1 - last
	}
	return record{key: key, Stamp: pair[last], missing: pair[last].Serial == 0, field: fields[1-last]}
}

// older returns the records that are not as new as they were. A missing one may only have been evicted, which is
// believed of a master that is known not to have restarted.
func (r records) older(acknowledged map[string]int64, identified bool) []record {
	return slices.DeleteFunc(r.all(), func(found record) bool {
		return found.Serial >= acknowledged[found.key] || found.missing && identified
	})
}

func (r records) serials() map[string]int64 {
	serials := map[string]int64{}
	for _, found := range r.all() {
		serials[found.key] = found.Serial
	}
	return serials
}

// write replaces the records, and notes in serials each one that the master acknowledges.
func (r records) write(ctx context.Context, conn *redis.Conn, m mark.Mark, serials map[string]int64) error {
	pipeline, replies := conn.Pipeline(), map[string]*redis.IntCmd{}
	queue := func(to record, value any) {
		text, _ := json.Marshal(value)
		replies[to.key] = pipeline.HSet(ctx, to.key, to.field, text)
	}
	for _, last := range r.stamps {
		if last.Serial != m.Serial {
			queue(last, mark.Stamp{Serial: m.Serial, Position: m.Position, Era: m.Era, Follows: last.Serial})
		}
	}
	queue(r.mark, m)
	_, err := pipeline.Exec(ctx)
	// Only a reply from the server shows that the commands with no error of their own were answered.
	if err == nil || errors.As(err, new(redis.Error)) {
		for key, reply := range replies {
			if err = cmp.Or(err, reply.Err()); reply.Err() == nil {
				serials[key] = m.Serial
			}
		}
	}
	return err
}
