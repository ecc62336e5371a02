package retry

import (
	"context"
	"errors"
	"fmt"

	"github.com/segmentio/kafka-go"
)

var errForeign = errors.New("the job is another pipeline's")

func (q *Queue) decode(data []byte) (Job, error) {
	job, err := decodeJob(data)
	if err == nil && job.Pipeline != q.config.Pipeline {
		return Job{}, fmt.Errorf("%w (%.64q)", errForeign, job.Pipeline)
	}
	return job, err
}

// deadLetter keeps a message as it was. One that is too large to be a job is cut, so that it cannot block the topic.
func (q *Queue) deadLetter(value []byte, reason error) kafka.Message {
	return kafka.Message{
		Topic: q.DeadTopic(), Value: value[:min(len(value), 2*maxJobBytes)],
		Headers: []kafka.Header{{Key: "reason", Value: []byte(reason.Error())}},
	}
}

// Replayed counts what [Queue.Replay] did.
type Replayed struct {
	Requeued int
	// Unreadable counts, by reason, the letters that are still not this pipeline's jobs.
	Unreadable map[string]int
}

// Replay moves the dead letters that this program can read back to the retry topic, as after an upgrade. The rest
// stay dead letters, unless discard is set.
func (q *Queue) Replay(ctx context.Context, discard bool) (Replayed, error) {
	done := Replayed{Unreadable: map[string]int{}}
	partitions, err := q.offsets(ctx, q.DeadTopic())
	if err != nil {
		return done, err
	}
	for _, p := range partitions {
		for next := p.resumeAt(); next < p.End; {
			letters, err := q.fetch(ctx, q.DeadTopic(), p.ID, next, fetchBytes, fetchWait)
			if err != nil {
				return done, err
			}
			if len(letters) == 0 {
				break
			}
			var moves []kafka.Message
			for _, letter := range letters {
				if letter.Offset >= p.End { // Those are the ones that this run has put back.
					next = max(next, p.End)
					break
				}
				next = letter.Offset + 1
				_, err := q.decode(letter.Value)
				if err == nil {
					moves, done.Requeued = append(moves, kafka.Message{Topic: q.Topic(), Value: letter.Value}), done.Requeued+1
					continue
				}
				done.Unreadable[err.Error()]++
				if !discard {
					moves = append(moves, q.deadLetter(letter.Value, err))
				}
			}
			if err := q.write(ctx, moves...); err != nil {
				return done, err
			}
			if err := q.commit(ctx, q.DeadTopic(), noGeneration, p.ID, commit{Next: next}); err != nil {
				return done, err
			}
		}
	}
	return done, nil
}
