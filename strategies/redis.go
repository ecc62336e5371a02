package strategies

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// NewRedisStore returns the Store on a standalone, Sentinel, Cluster or Ring client. Each operation is one round trip.
func NewRedisStore(client redis.Cmdable) Store {
	return redisStore{client: client, freshness: new(sync.Map)}
}

// redisStore pipelines one key per command, because a Cluster refuses commands that span slots and a Ring sends
// them whole to the first key's shard. Every command is safe to repeat, since go-redis resends after a lost reply.
type redisStore struct {
	client    redis.Cmdable
	freshness *sync.Map // of *fresh.Reader, by pipeline
}

// writePatience ends go-redis's retries of the writes that outlive their caller's context. On a hung server they
// would otherwise hold the caller for several read timeouts.
const writePatience = 5 * time.Second

// swapScript is sent whole: a pipeline cannot recover from NOSCRIPT without another round trip.
// Its arguments are the old value, the old deadline or 0, and then the arguments of SET, or none to delete.
const swapScript = `if redis.call('GET',KEYS[1])~=ARGV[1] then return 0 end
if ARGV[2]~='0' and redis.call('PEXPIRETIME',KEYS[1])~=tonumber(ARGV[2]) then return 0 end
if ARGV[3] then redis.call('SET',KEYS[1],unpack(ARGV,3)) else redis.call('UNLINK',KEYS[1]) end
return 1`

func (s redisStore) Get(ctx context.Context, key string) ([]byte, error) {
	return valueOf(s.client.Get(ctx, key))
}

func (s redisStore) GetMany(ctx context.Context, keys []string) ([][]byte, error) {
	pipe := s.client.Pipeline()
	gets := make([]*redis.StringCmd, len(keys))
	for i, key := range keys {
		gets[i] = pipe.Get(ctx, key)
	}
	err := execute(ctx, pipe)
	return valuesOf(gets), err
}

func (s redisStore) Set(ctx context.Context, entries []Entry) error {
	ctx, cancel := context.WithTimeout(ctx, writePatience)
	defer cancel()
	pipe := s.client.Pipeline()
	for _, entry := range entries {
		pipe.Do(ctx, appendValue([]any{"set", entry.Key}, entry)...)
	}
	return execute(ctx, pipe)
}

func (s redisStore) Claim(ctx context.Context, entries []Entry) ([][]byte, error) {
	pipe := s.client.Pipeline()
	gets := make([]*redis.StringCmd, len(entries))
	for i, entry := range entries {
		if len(entry.Tags) > 0 {
			gets[i] = queueTaggedClaim(ctx, pipe, entry)
			continue
		}
		// The GET decides who won: a resent SET NX reports its own first attempt as someone else's.
		pipe.Do(ctx, append(appendValue([]any{"set", entry.Key}, entry), "nx")...)
		gets[i] = pipe.Get(ctx, entry.Key)
	}
	err := execute(ctx, pipe)
	return valuesOf(gets), err
}

func (s redisStore) Swap(ctx context.Context, swaps []Swap) ([]bool, error) {
	ctx, cancel := context.WithTimeout(ctx, writePatience)
	defer cancel()
	pipe := s.client.Pipeline()
	replies := make([]*redis.Cmd, len(swaps))
	for i, swap := range swaps {
		args := []any{swap.Old, swap.OldDeadline}
		if swap.Value != nil {
			args = appendValue(args, swap.Entry)
		}
		replies[i] = pipe.Eval(ctx, swapScript, []string{swap.Key}, args...)
	}
	err := execute(ctx, pipe)
	made := make([]bool, len(swaps))
	for i, reply := range replies {
		made[i] = reply.Val() == int64(1)
	}
	return made, err
}

func (s redisStore) Delete(ctx context.Context, keys []string) error {
	ctx, cancel := context.WithTimeout(ctx, writePatience)
	defer cancel()
	pipe := s.client.Pipeline()
	for _, key := range keys {
		pipe.Unlink(ctx, key)
	}
	return execute(ctx, pipe)
}

func (s redisStore) Expiry(ctx context.Context, key string) (Expiry, error) {
	pipe := s.client.Pipeline()
	deadline, left := pipe.PExpireTime(ctx, key), pipe.PTTL(ctx, key)
	if err := execute(ctx, pipe); err != nil || deadline.Val() <= 0 || left.Val() <= 0 {
		return Expiry{}, err
	}
	return Expiry{Deadline: deadline.Val().Milliseconds(), Left: left.Val()}, nil
}

// appendValue appends the arguments of SET that follow the key.
func appendValue(args []any, entry Entry) []any {
	if entry.TTL <= 0 {
		return append(args, entry.Value)
	}
	return append(args, entry.Value, "px", max(entry.TTL, time.Millisecond).Milliseconds())
}

// execute returns the first real error. Exec's own may be a harmless redis.Nil that hides one.
func execute(ctx context.Context, pipe redis.Pipeliner) error {
	commands, err := pipe.Exec(ctx)
	if !errors.Is(err, redis.Nil) {
		return err
	}
	for _, command := range commands {
		if err := command.Err(); err != nil && !errors.Is(err, redis.Nil) {
			return err
		}
	}
	return nil
}

func valueOf(get *redis.StringCmd) ([]byte, error) {
	value, err := get.Bytes()
	switch {
	case err == nil && value == nil:
		return []byte{}, nil
	case err == nil:
		return value, nil
	case errors.Is(err, redis.Nil):
		return nil, nil
	}
	return nil, err
}

func valuesOf(gets []*redis.StringCmd) [][]byte {
	values := make([][]byte, len(gets))
	for i, get := range gets {
		values[i], _ = valueOf(get) // execute has returned the error.
	}
	return values
}
