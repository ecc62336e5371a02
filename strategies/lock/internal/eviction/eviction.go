// Package eviction runs a lock's scripts only on a Redis that cannot evict the lock.
package eviction

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/cachecanal/cachecanal/strategies/lock"
)

// guard goes before a script. So it costs no round trip, and it asks the very server that has the key, at that
// very moment, whatever failed over or was reconfigured before. Managed servers refuse CONFIG, but not INFO.
const guard = `
local memory = redis.pcall('INFO', 'memory')
if type(memory) ~= 'string' then return redis.error_reply('LOCKNOINFO a script cannot run INFO') end
if not (memory:find('\nmaxmemory:0\r', 1, true) or memory:find('\nmaxmemory_policy:noeviction', 1, true)) then
	return redis.error_reply('LOCKEVICTS the server may evict keys')
end
`

// Script is a script on one key.
type Script struct{ plain, guarded *redis.Script }

// NewScript returns a script that can be run with the guard or without.
func NewScript(source string) Script {
	return Script{redis.NewScript(source), redis.NewScript(guard + source)}
}

// Run returns the script's reply. If guarded is set and the key's server may evict, it does not run the script,
// and returns an error that wraps [lock.ErrEviction].
func (s Script) Run(ctx context.Context, client redis.UniversalClient, guarded bool, key string, args ...any) (int64, error) {
	if guarded {
		reply, err := s.guarded.Run(ctx, client, []string{key}, args...).Int64()
		evicts := redis.HasErrorPrefix(err, "LOCKEVICTS")
		if !evicts && !redis.HasErrorPrefix(err, "LOCKNOINFO") {
			return reply, err
		}
		// Asking outside the script gives the details, and works on a server that keeps INFO from scripts.
		if err := check(ctx, client, key); err != nil {
			return 0, err
		}
		if evicts {
			return 0, fmt.Errorf("%w: Redis was set to evict a moment ago; fix: try again", lock.ErrEviction)
		}
	}
	return s.plain.Run(ctx, client, []string{key}, args...).Int64()
}

// check says why the key's server cannot be trusted with a lock.
func check(ctx context.Context, client redis.UniversalClient, key string) error {
	server, err := serverOf(ctx, client, key)
	if err != nil {
		return err
	}
	name, user := "Redis", ""
	if single, ok := server.(*redis.Client); ok {
		// A client that goes through sentinels has no address of its own.
		if user = single.Options().Username; strings.ContainsAny(single.Options().Addr, ":/") {
			name += " at " + single.Options().Addr
		}
	}
	info := server.InfoMap(ctx, "memory")
	limit, policy := info.Item("Memory", "maxmemory"), info.Item("Memory", "maxmemory_policy")
	switch err := info.Err(); {
	case redis.IsPermissionError(err):
		if user == "" {
			user = cmp.Or(server.ACLWhoAmI(ctx).Val(), "default")
		}
		return fmt.Errorf("%w: the account may not ask %s for its policy; fix: run ACL SETUSER %s +info", lock.ErrEviction, name, user)
	case err != nil && !errors.As(err, new(redis.Error)):
		return err
	case limit == "0" || policy == "noeviction":
		return nil
	case policy == "":
		return fmt.Errorf("%w: INFO does not give the policy of %s; "+
			"fix: make sure that it evicts nothing, and set AllowEviction in the lock's Options", lock.ErrEviction, name)
	}
	return fmt.Errorf("%w: %s has maxmemory-policy %s; fix: keep locks on another Redis than the cache, "+
		"or run CONFIG SET maxmemory-policy noeviction", lock.ErrEviction, name, policy)
}

type server interface {
	InfoMap(ctx context.Context, sections ...string) *redis.InfoCmd
	ACLWhoAmI(ctx context.Context) *redis.StringCmd
}

func serverOf(ctx context.Context, client redis.UniversalClient, key string) (server, error) {
	switch client := client.(type) {
	case *redis.ClusterClient:
		return client.MasterForKey(ctx, key)
	case *redis.Ring:
		return client.GetShardClientForKey(key)
	}
	return client, nil
}
