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

// Delete unlinks the keys, of which any may be a [Field] or a [Tag]. It returns what is still to be deleted, with
// the reasons.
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

// Deletes returns a number that grows whenever a master acknowledges some.
func (s *Store) Deletes() uint64 { return s.deletes.Load() }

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
	if !slices.ContainsFunc(keys, isTag) {
		return s.deleteOnMasters(ctx, keys, skipDown)
	}
	failed, err := s.deleteOnMasters(ctx, slices.DeleteFunc(slices.Clone(keys), isTag), skipDown)
	tags := slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return !isTag(key) })
	failedTags, tagErr := s.emptyTags(ctx, tags, skipDown)
	return slices.Concat(failed, failedTags), errors.Join(err, tagErr)
}

func (s *Store) deleteOnMasters(ctx context.Context, keys []string, skipDown bool) ([]string, error) {
	if len(keys) == 0 {
		return nil, nil
	}
	t, err := s.connect(ctx)
	if err != nil {
		return keys, err
	}
	if t.cluster != nil && skipDown && s.isDown("") {
		return keys, errKnownDown
	}
	shares, err := t.split(ctx, keys)
	if err != nil {
		err = s.Explain(s.config.Addrs[0], err)
		s.report(ctx, "", err)
		return keys, err
	}
	send := func(part *share) {
		if skipDown && s.isDown(part.addr) {
			part.failed, part.err = part.keys, errKnownDown
			return
		}
		part.failed, part.err = unlink(ctx, part.client, part.keys, part.perCommand)
		if len(part.failed) < len(part.keys) {
			s.deletes.Add(1)
		}
		part.err = s.noteReply(ctx, part.addr, part.err)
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

// noteReply records whether the master is down, and explains its error.
func (s *Store) noteReply(ctx context.Context, addr string, reply error) error {
	err := s.Explain(addr, reply)
	if refusesKey(reply) {
		s.refusals.Do(func() { s.config.Logger.Error("Redis refuses to delete some keys; they will be retried", "error", err) })
	} else {
		s.report(ctx, addr, err)
	}
	return err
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
		master, err := t.cluster.MasterForKey(ctx, KeyOf(key))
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
	// Command i is for the keys from bounds[i] to bounds[i+1].
	bounds := []int{0}
	for next := 0; next < len(keys); bounds = append(bounds, next) {
		start := len(args)
		if key, field, ok := CutField(keys[next]); ok {
			args, next = append(args, "hdel", key, field), next+1
		} else {
			args = append(args, "unlink", keys[next]) // A cluster's client routes by the first key, and needs it as a string.
			end := min(next+perCommand, len(keys))
			for next++; next < end && !isOwn(keys[next]); next++ {
				args = append(args, &keys[next]) // A pointer goes into an interface without an allocation.
			}
		}
		_ = pipeline.Process(ctx, redis.NewIntCmd(ctx, args[start:len(args):len(args)]...))
	}
	commands, execErr := pipeline.Exec(ctx)
	if execErr == nil {
		return nil, nil
	}
	for i, command := range commands {
		// What is not a hash has no field to delete.
		if command.Err() != nil && !isWrongType(command.Err()) {
			failed = append(failed, keys[bounds[i]:bounds[i+1]]...)
			if err == nil || refusesKey(err) {
				err = command.Err()
			}
		}
	}
	// Only a reply from the server shows that the commands with no error of their own were answered.
	if err == nil && !isWrongType(execErr) || !errors.As(execErr, new(redis.Error)) {
		return keys, execErr
	}
	return failed, err
}
