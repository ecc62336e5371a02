package strategies

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/cachecanal/cachecanal/strategies/internal/fresh"
	"github.com/cachecanal/cachecanal/strategies/internal/guard"
)

// lookup is one key of a [Query].
type lookup struct {
	key  string
	tags []string
	life bool
}

type reply struct {
	Finding
	err error
}

func (s *redisStore) Get(ctx context.Context, key string) ([]byte, error) {
	lane := s.plainReads.to(key, 1, 0)
	// A read with nobody to share a trip with needs none of the bookkeeping of one.
	if s.endsInTime(ctx) {
		if era, left := lane.leaveAlone(); left {
			defer lane.arrive(era)
			return s.fetchValue(ctx, key)
		}
	}
	replies := lane.call(ctx, []lookup{{key: key}}, false)
	if replies == nil {
		return nil, ctx.Err()
	}
	return replies[0].Value, replies[0].err
}

func (s *redisStore) GetMany(ctx context.Context, keys []string) ([][]byte, error) {
	found, err := s.Inspect(ctx, Query{Keys: keys})
	values := make([][]byte, len(found))
	for i := range found {
		values[i] = found[i].Value
	}
	return values, err
}

func (s *redisStore) Inspect(ctx context.Context, query Query) (found []Finding, err error) {
	lookups, found := make([]lookup, len(query.Keys)), make([]Finding, len(query.Keys))
	for i, key := range query.Keys {
		lookups[i] = lookup{key, query.Tags, query.Life}
	}
	for i, r := range s.lookUp(ctx, query.Pipeline, lookups) {
		found[i], err = r.Finding, cmp.Or(err, r.err)
	}
	return found, err
}

// lookUp returns a reply for each lookup, no later than ctx's deadline.
func (s *redisStore) lookUp(ctx context.Context, pipeline string, lookups []lookup) []reply {
	if len(lookups) == 0 {
		return nil
	}
	replies := s.readsFor(pipeline).to(lookups[0].key, len(lookups), 0).call(ctx, lookups, s.endsInTime(ctx))
	if replies == nil {
		return slices.Repeat([]reply{{err: ctx.Err()}}, len(lookups))
	}
	return replies
}

// endsInTime reports whether the client can be left to keep ctx's deadline.
func (s *redisStore) endsInTime(ctx context.Context) bool {
	_, bounded := ctx.Deadline()
	return !bounded || s.heedsDeadlines
}

// readsFor returns the lanes of the reads that need this pipeline's marks.
func (s *redisStore) readsFor(pipeline string) *lanes[lookup, reply] {
	reads, known := s.reads.Load(pipeline)
	if !known {
		reads, _ = s.reads.LoadOrStore(pipeline, newLanes(s.nodes, func(ctx context.Context, lookups []lookup) []reply {
			return s.fetch(ctx, pipeline, lookups)
		}))
	}
	return reads.(*lanes[lookup, reply])
}

// fetchValue reads from the server itself. go-redis's client-side cache would serve a GET, though it never serves a pipeline.
func (s *redisStore) fetchValue(ctx context.Context, key string) (value []byte, err error) {
	defer guard.Recover(&err)
	if s.mayCache {
		ctx = redis.WithoutCache(ctx)
	}
	return valueOf(s.client.Get(ctx, key))
}

func (s *redisStore) fetch(ctx context.Context, pipeline string, lookups []lookup) []reply {
	replies := make([]reply, len(lookups))
	if len(lookups) == 1 && pipeline == "" && len(lookups[0].tags) == 0 && !lookups[0].life {
		replies[0].Value, replies[0].err = s.fetchValue(ctx, lookups[0].key)
		return replies
	}
	for start := 0; start < len(lookups); start += pipelineSize {
		end := min(start+pipelineSize, len(lookups))
		s.fetchOnce(ctx, pipeline, lookups[start:end], replies[start:end])
		if !slices.ContainsFunc(replies[start:end], func(r reply) bool { return isReply(r.err) }) {
			for i := end; i < len(replies); i++ {
				replies[i].err = replies[start].err
			}
			break
		}
	}
	return replies
}

// inspection is the commands for one key.
type inspection struct {
	members []*redis.BoolCmd
	get     *redis.StringCmd
	life    *redis.DurationCmd
}

func (s *redisStore) fetchOnce(ctx context.Context, pipeline string, lookups []lookup, replies []reply) {
	inspections := make([]inspection, len(lookups))
	proofs, err := s.pipelined(ctx, pipeline, lookups, func(pipe redis.Pipeliner, i int) {
		l := lookups[i]
		// Membership first. After the GET it could be that of a later load than the value's.
		members := make([]*redis.BoolCmd, len(l.tags))
		for j, tag := range l.tags {
			members[j] = pipe.SIsMember(ctx, tag, l.key)
		}
		if inspections[i] = (inspection{members: members, get: pipe.Get(ctx, l.key)}); l.life {
			inspections[i].life = pipe.PTTL(ctx, l.key)
		}
	})
	for i, inspection := range inspections {
		r := &replies[i]
		if r.err = err; err == nil {
			r.Value, r.err = inspection.value()
		}
		if r.err != nil {
			continue
		}
		if inspection.life != nil && inspection.life.Err() != nil {
			r.LeftUnknown = explainRefusal(s.nodes, inspection.life.Err())
		}
		if r.Left = inspection.left(); proofs != nil {
			r.Lag, r.LagUnknown = fresh.GreatestLag(lookups[i].key, lookups[i].tags, proofs[i])
		}
	}
}

// pipelined runs each key's commands, and leaves their errors in them. With a pipeline's name it returns proofs.
func (s *redisStore) pipelined(
	ctx context.Context, pipeline string, lookups []lookup, queue func(redis.Pipeliner, int),
) (proofs []fresh.Proof, err error) {
	if pipeline == "" {
		pipe := s.client.Pipeline()
		for i := range lookups {
			queue(pipe, i)
		}
		guard.Exec(ctx, pipe)
		return nil, nil
	}
	keys := make([]string, len(lookups))
	for i, l := range lookups {
		keys[i] = l.key
	}
	err = guard.Call(func() (err error) { // Finding a Cluster's masters can run hooks too.
		proofs, err = s.marks(pipeline).Read(ctx, keys, queue)
		return err
	})
	return proofs, err
}

func (s *redisStore) marks(pipeline string) *fresh.Reader {
	reader, known := s.freshness.Load(pipeline)
	if !known {
		reader, _ = s.freshness.LoadOrStore(pipeline, fresh.NewReader(s.client, pipeline))
	}
	return reader.(*fresh.Reader)
}

func (i inspection) value() ([]byte, error) {
	for _, member := range i.members {
		if !member.Val() {
			return nil, member.Err()
		}
	}
	return valueOf(i.get)
}

// left returns a [Finding]'s Left.
func (i inspection) left() time.Duration {
	const neverExpires = -1
	switch {
	case i.life == nil, i.life.Val() == neverExpires:
		return 0
	case i.life.Val() <= 0:
		return -1
	}
	return i.life.Val()
}
