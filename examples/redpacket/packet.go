package main

import (
	"context"
	cryptorand "crypto/rand"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	lifetime  = 24 * time.Hour
	maxShares = 10_000 // keeps a packet from being a big key
)

var (
	errEmpty   = errors.New("every share has been taken")
	errExpired = errors.New("the packet has expired, or never existed")
)

// split divides cents by the double-mean method: each share but the last is drawn from one cent up to, and not
// including, twice the mean of what is left. So every position expects about the same, and a cent is left for each.
func split(random *rand.Rand, cents int64, count int) ([]int64, error) {
	if count < 1 || count > maxShares {
		return nil, fmt.Errorf("a packet has from 1 to %d shares, not %d", maxShares, count)
	}
	if cents < int64(count) {
		return nil, fmt.Errorf("%d shares need at least %[1]d cents, not %d", count, cents)
	}
	shares := make([]int64, 0, count)
	for left := count; left > 1; left-- {
		twiceMean := 2 * uint64(cents) / uint64(left)
		share := int64(1 + random.Uint64N(twiceMean-1))
		shares, cents = append(shares, share), cents-share
	}
	return append(shares, cents), nil
}

// A packet is one hash, so that it lies in one Cluster slot and expires all at once. Amounts stay text in the
// scripts, since Lua's numbers are floats. Both scripts can be resent after a lost reply.
var (
	sendScript = redis.NewScript(`
if redis.call('EXISTS', KEYS[1]) == 1 then return 0 end
redis.call('HSET', KEYS[1], 'taken', 0)
for i = 2, #ARGV do redis.call('HSET', KEYS[1], 'share:' .. (i - 2), ARGV[i]) end
return redis.call('EXPIRE', KEYS[1], ARGV[1])`)

	grabScript = redis.NewScript(`
local taken, earlier = unpack(redis.call('HMGET', KEYS[1], 'taken', 'user:' .. ARGV[1]))
if not taken then return 'expired' end
if earlier then return earlier end
local share = redis.call('HGET', KEYS[1], 'share:' .. taken)
if not share then return 'empty' end
redis.call('HSET', KEYS[1], 'user:' .. ARGV[1], share, 'taken', taken + 1)
return share`)
)

type packet struct {
	client redis.Scripter
	key    string
}

// send stores a new packet of the given shares.
func send(ctx context.Context, client redis.Scripter, shares []int64) (packet, error) {
	p := packet{client: client, key: "cachecanal:example:redpacket:v1:" + cryptorand.Text()}
	args := []any{int(lifetime.Seconds())}
	for _, share := range shares {
		args = append(args, share)
	}
	return p, sendScript.Run(ctx, client, []string{p.key}, args...).Err()
}

// grab gives user a share. Asking again returns the same share and takes no other, so pay once per packet and user.
func (p packet) grab(ctx context.Context, user string) (cents int64, err error) {
	reply := grabScript.Run(ctx, p.client, []string{p.key}, user)
	switch reply.Val() {
	case "expired":
		return 0, errExpired
	case "empty":
		return 0, errEmpty
	}
	return reply.Int64()
}
