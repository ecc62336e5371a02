package strategies

import (
	"cmp"
	"context"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/cachecanal/cachecanal/strategies/internal/fresh"
)

// taggedClaimScript takes the key and its tags, and then the placeholder, its TTL and a new tag's. The lease and the
// membership must be one step: a SADD that came late would vouch for whatever the key held by then. The key is
// written first, so that a script which fails halfway has not made its old contents a member.
const taggedClaimScript = `local held = redis.call('GET',KEYS[1])
for i = 2, #KEYS do
  if redis.call('SISMEMBER',KEYS[i],KEYS[1]) == 0 then held = false end
end
if held then return held end
redis.call('SET',KEYS[1],ARGV[1],'PX',ARGV[2])
for i = 2, #KEYS do
  redis.call('SADD',KEYS[i],KEYS[1])
  if redis.call('PTTL',KEYS[i]) < 0 then redis.call('PEXPIRE',KEYS[i],ARGV[3]) end
end
return ARGV[1]`

func queueTaggedClaim(ctx context.Context, pipe redis.Pipeliner, entry Entry) *redis.StringCmd {
	args := []any{"eval", taggedClaimScript, 1 + len(entry.Tags), entry.Key}
	for _, tag := range entry.Tags {
		args = append(args, tag)
	}
	milliseconds := func(ttl time.Duration) int64 { return max(cmp.Or(ttl, forever).Milliseconds(), 1) }
	claim := redis.NewStringCmd(ctx, append(args, entry.Value, milliseconds(entry.TTL), milliseconds(entry.TagTTL))...)
	claim.SetFirstKeyPos(3)
	_ = pipe.Process(ctx, claim) // It only queues.
	return claim
}

// inspection is the commands for one key.
type inspection struct {
	members []*redis.BoolCmd
	get     *redis.StringCmd
}

func (s redisStore) Inspect(ctx context.Context, query Query) ([]Finding, error) {
	inspections := make([]inspection, len(query.Keys))
	proofs, err := s.pipelined(ctx, query, func(pipe redis.Pipeliner, i int) {
		// Membership first. After the GET it could be that of a later load than the value's.
		members := make([]*redis.BoolCmd, len(query.Tags))
		for j, tag := range query.Tags {
			members[j] = pipe.SIsMember(ctx, tag, query.Keys[i])
		}
		inspections[i] = inspection{members, pipe.Get(ctx, query.Keys[i])}
	})
	if err != nil {
		return nil, err
	}
	found := make([]Finding, len(query.Keys))
	for i, inspection := range inspections {
		value, keyErr := inspection.value()
		if err = cmp.Or(err, keyErr); keyErr != nil {
			continue
		}
		if found[i].Value = value; proofs != nil {
			found[i].Lag, found[i].LagUnknown = greatestLag(proofs[i], query.Keys[i], query.Tags)
		}
	}
	return found, err
}

// pipelined runs each key's commands, and leaves their errors in them. It returns proofs if the query asks for lags.
func (s redisStore) pipelined(ctx context.Context, query Query, queue func(redis.Pipeliner, int)) ([]fresh.Proof, error) {
	if query.Pipeline == "" {
		pipe := s.client.Pipeline()
		for i := range query.Keys {
			queue(pipe, i)
		}
		_, _ = pipe.Exec(ctx)
		return nil, nil
	}
	reader, known := s.freshness.Load(query.Pipeline)
	if !known {
		reader, _ = s.freshness.LoadOrStore(query.Pipeline, fresh.NewReader(s.client, query.Pipeline))
	}
	return reader.(*fresh.Reader).Read(ctx, query.Keys, queue)
}

func (i inspection) value() ([]byte, error) {
	for _, member := range i.members {
		if !member.Val() {
			return nil, member.Err()
		}
	}
	return valueOf(i.get)
}

func greatestLag(proof fresh.Proof, key string, tags []string) (greatest time.Duration, err error) {
	if len(tags) == 0 {
		return proof.Lag(key)
	}
	for _, tag := range tags {
		lag, err := proof.TagLag(tag)
		if err != nil {
			return 0, err
		}
		greatest = max(greatest, lag)
	}
	return greatest, nil
}
