package redisstore

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/redis/go-redis/v9"
)

const (
	// keysPerCommand keeps one UNLINK to well under a millisecond of the server's time.
	keysPerCommand = 1000
	// keysPerTrip keeps one pipeline far inside replyTimeout.
	keysPerTrip = 20_000
)

var errKnownDown = errors.New("known to be down")

// Delete unlinks the keys, and returns those for which that was not acknowledged, with the reasons.
func (s *Store) Delete(ctx context.Context, keys []string) (failed []string, err error) {
	return s.delete(ctx, keys, false)
}

// DeleteUnlessDown is Delete, but fails at once the keys of a master that is known to be down. [Master.Probe]
// finds out when that is over.
func (s *Store) DeleteUnlessDown(ctx context.Context, keys []string) (failed []string) {
	if len(keys) == 0 || s.topology.Load() == nil && s.isDown("") {
		return keys
	}
	failed, _ = s.delete(ctx, keys, true)
	return failed
}

// Retry is DeleteUnlessDown for keys that have failed before. In a ring it waits for every shard to be up, so as
// not to keep deleting from the healthy ones.
func (s *Store) Retry(ctx context.Context, keys []string) (failed []string) {
	if s.config.Mode == Ring && len(s.Down()) > 0 {
		return keys
	}
	return s.DeleteUnlessDown(ctx, keys)
}

// share is the keys that go to one master.
type share struct {
	addr   string
	client redis.Cmdable
	keys   []string
	// perCommand is one in a cluster, where a command cannot span slots.
	perCommand int
	failed     []string
	err        error
}

func (s *Store) delete(ctx context.Context, keys []string, skipDown bool) ([]string, error) {
	t, err := s.connect(ctx)
	if err != nil {
		return keys, err
	}
	if t.cluster != nil && skipDown && s.isDown("") {
		return keys, errKnownDown
	}
	shares, err := t.split(ctx, keys)
	if err != nil {
		err = explain(s.config.Addrs[0], err)
		s.report(ctx, "", err)
		return keys, err
	}
	send := func(part *share) {
		if skipDown && s.isDown(part.addr) {
			part.failed, part.err = part.keys, errKnownDown
			return
		}
		part.failed, part.err = unlink(ctx, part.client, part.keys, part.perCommand)
		if refusesKey(part.err) {
			part.err = explain(part.addr, part.err)
			s.refusals.Do(func() {
				s.config.Logger.Error("Redis refuses to delete some keys; they will be retried", "error", part.err)
			})
			return
		}
		part.err = explain(part.addr, part.err)
		s.report(ctx, part.addr, part.err)
	}
	if len(shares) == 1 {
		send(shares[0])
		return shares[0].failed, shares[0].err
	}
	var group sync.WaitGroup
	for _, part := range shares {
		group.Go(func() { send(part) })
	}
	group.Wait()
	var failed []string
	for _, part := range shares {
		failed, err = append(failed, part.failed...), errors.Join(err, part.err)
	}
	slices.Sort(failed)
	return slices.Compact(failed), err
}

func (t *topology) split(ctx context.Context, keys []string) (shares []*share, err error) {
	for _, master := range t.masters {
		shares = append(shares, &share{addr: master.Addr, client: master.Client, keys: keys, perCommand: keysPerCommand})
	}
	if t.cluster == nil {
		return shares, nil
	}
	byMaster := map[*redis.Client]*share{}
	for _, key := range keys {
		master, err := t.cluster.MasterForKey(ctx, key)
		if err != nil {
			return nil, err
		}
		part := byMaster[master]
		if part == nil {
			// The cluster's own client follows keys that have moved.
			part = &share{addr: master.Options().Addr, client: t.cluster, perCommand: 1}
			byMaster[master], shares = part, append(shares, part)
		}
		part.keys = append(part.keys, key)
	}
	return shares, nil
}

func unlink(ctx context.Context, client redis.Cmdable, keys []string, perCommand int) (failed []string, err error) {
	for start := 0; start < len(keys); start += keysPerTrip {
		trip := keys[start:min(start+keysPerTrip, len(keys))]
		refused, tripErr := unlinkOnce(ctx, client, trip, perCommand)
		if refusesKey(tripErr) && perCommand > 1 {
			// One forbidden key must not hold back the rest of its command.
			refused, tripErr = unlinkOnce(ctx, client, refused, 1)
		}
		if failed = append(failed, refused...); tripErr == nil {
			continue
		}
		if err = tripErr; !refusesKey(err) {
			return append(failed, keys[start+len(trip):]...), err
		}
	}
	return failed, err
}

func unlinkOnce(ctx context.Context, client redis.Cmdable, keys []string, perCommand int) (failed []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, replyTimeout)
	defer cancel()
	pipeline := client.Pipeline()
	args := make([]any, 0, len(keys)+(len(keys)+perCommand-1)/perCommand)
	for chunk := range slices.Chunk(keys, perCommand) {
		start := len(args)
		args = append(args, "unlink", chunk[0]) // A cluster's client routes by the first key, and needs it as a string.
		for i := 1; i < len(chunk); i++ {
			args = append(args, &chunk[i]) // A pointer goes into an interface without an allocation.
		}
		_ = pipeline.Process(ctx, redis.NewIntCmd(ctx, args[start:len(args):len(args)]...))
	}
	commands, execErr := pipeline.Exec(ctx)
	if execErr == nil {
		return nil, nil
	}
	for i, command := range commands {
		if command.Err() != nil {
			failed = append(failed, keys[i*perCommand:min((i+1)*perCommand, len(keys))]...)
			if err == nil || refusesKey(err) {
				err = command.Err()
			}
		}
	}
	// Only a reply from the server shows that the commands with no error of their own were answered.
	if err == nil || !errors.As(execErr, new(redis.Error)) {
		return keys, execErr
	}
	return failed, err
}
