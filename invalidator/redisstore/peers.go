package redisstore

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/cachecanal/cachecanal/internal/mark"
	"github.com/cachecanal/cachecanal/internal/pause"
)

// Pipelines that share a cache find each other, and ask each other questions, through these keys. The 1 is the
// version of the format.
const (
	// PipelinesKey is a hash with each pipeline's announcement.
	PipelinesKey    = mark.Prefix + "pipelines:1"
	questionsPrefix = mark.Prefix + "questions:1:"
	answerPrefix    = mark.Prefix + "answer:1:"

	answerTTL = 10 * time.Second
	// AnswerPoll is how often a question, or its answer, is looked for while pipelines talk.
	AnswerPoll = 5 * time.Millisecond
)

// everywhere writes where any pipeline will read: in a ring, that is on every shard.
func (s *Store) everywhere(ctx context.Context, write func(redis.Cmdable) error) (err error) {
	for _, place := range s.Places() {
		client, placeErr := place(ctx)
		if placeErr == nil {
			placeErr = s.Explain(s.config.Addrs[0], write(client))
		}
		err = errors.Join(err, placeErr)
	}
	return err
}

// Announce records what a pipeline has to say of itself. With onlyIfMissing it sends that only if there is no record.
func (s *Store) Announce(ctx context.Context, pipeline string, text []byte, onlyIfMissing bool) error {
	return s.everywhere(ctx, func(client redis.Cmdable) error {
		if onlyIfMissing {
			if there, err := client.HExists(ctx, PipelinesKey, pipeline).Result(); there || err != nil {
				return err
			}
		}
		return client.HSet(ctx, PipelinesKey, pipeline, text).Err()
	})
}

// Pipelines returns the announcements by pipeline. An account that may not read them finds none.
func (s *Store) Pipelines(ctx context.Context) (map[string]string, error) {
	return s.readHash(ctx, PipelinesKey)
}

// Questions returns those that wait for the pipeline's answer, by their ID.
func (s *Store) Questions(ctx context.Context, pipeline string) (map[string]string, error) {
	return s.readHash(ctx, questionsPrefix+pipeline)
}

func (s *Store) readHash(ctx context.Context, key string) (map[string]string, error) {
	client, err := s.Client(ctx)
	if err != nil {
		return nil, err
	}
	fields, err := client.HGetAll(ctx, key).Result()
	if redis.IsPermissionError(err) {
		return nil, nil
	}
	return fields, s.Explain(s.config.Addrs[0], err)
}

// Answer answers one of the pipeline's questions.
func (s *Store) Answer(ctx context.Context, pipeline, id string, answer []byte) error {
	return s.everywhere(ctx, func(client redis.Cmdable) error {
		return errors.Join(client.Set(ctx, answerPrefix+id, answer, answerTTL).Err(), client.HDel(ctx, questionsPrefix+pipeline, id).Err())
	})
}

// Ask leaves a question for a pipeline's daemons, and waits for an answer until ctx ends.
func (s *Store) Ask(ctx context.Context, pipeline string, question []byte) ([]byte, error) {
	id, questions := rand.Text(), questionsPrefix+pipeline
	defer func() {
		ctx := context.WithoutCancel(ctx)
		_ = s.everywhere(ctx, func(client redis.Cmdable) error { return client.HDel(ctx, questions, id).Err() })
	}()
	if err := s.everywhere(ctx, func(client redis.Cmdable) error { return client.HSet(ctx, questions, id, question).Err() }); err != nil {
		return nil, err
	}
	client, err := s.Client(ctx)
	for err == nil {
		answer, getErr := client.Get(ctx, answerPrefix+id).Bytes()
		if !errors.Is(getErr, redis.Nil) {
			return answer, getErr
		}
		err = pause.For(ctx, AnswerPoll)
	}
	return nil, err
}
