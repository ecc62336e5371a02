package retry

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/sasl"

	"github.com/cachecanal/cachecanal/internal/trouble"
	"github.com/cachecanal/cachecanal/invalidator/target"
)

const (
	// defaultPartitions is how many consumers can share the backlog of a topic that the queue creates.
	defaultPartitions = 4
	dialTimeout       = 2 * time.Second
	requestTimeout    = 5 * time.Second
)

// Config says how to reach Kafka.
type Config struct {
	// Pipeline scopes the topics and the consumer group.
	Pipeline string
	Brokers  []string
	// Partitions applies if the topic has to be created. Its replication and retention are the brokers' defaults.
	Partitions int
	TLS        *tls.Config
	SASL       sasl.Mechanism
	// Logger defaults to slog.Default.
	Logger *slog.Logger
}

// Queue is one pipeline's retry topic and dead-letter topic. It can be shared between goroutines.
type Queue struct {
	config    Config
	transport *kafka.Transport
	client    *kafka.Client
	writer    *kafka.Writer
	// consumer names this process in its signatures.
	consumer string
	// created is set while the topics are known to exist.
	created  atomic.Bool
	receipts receipts
	// publishing is held from a write until its loss is announced, so that nobody takes a loss in between for none.
	publishing sync.Mutex
	// lastCommits has the group's, by topic, as they were last read.
	lastCommits sync.Map
	// kafkaTrouble and cacheTrouble are those of this process's consumer.
	kafkaTrouble, cacheTrouble *troubles
}

// Open prepares a queue. It does not connect yet.
func Open(config Config) *Queue {
	config.Logger = cmp.Or(config.Logger, slog.Default())
	q := &Queue{
		config: config, consumer: rand.Text()[:10], receipts: receipts{offsets: map[int]offsetRange{}, senders: map[string]int64{}},
		kafkaTrouble: newTroubles(trouble.New(config.Logger, "waiting for Kafka", "Kafka is back")),
		cacheTrouble: newTroubles(trouble.New(config.Logger, "deletes from Kafka fail; retrying", "deletes from Kafka succeed again")),
	}
	// A failed write does not refresh the metadata, so its lifetime is how long a change of leader hurts.
	q.transport = &kafka.Transport{
		ClientID: "cachecanal", DialTimeout: dialTimeout, MetadataTTL: 2 * time.Second, TLS: config.TLS, SASL: config.SASL,
		MetadataTopics: []string{q.Topic(), q.DeadTopic()},
	}
	brokers := kafka.TCP(config.Brokers...)
	q.client = &kafka.Client{Addr: brokers, Transport: q.transport, Timeout: requestTimeout}
	q.writer = &kafka.Writer{
		Addr: brokers, Transport: q.transport, RequiredAcks: kafka.RequireAll, BatchTimeout: time.Millisecond,
		MaxAttempts: 1, ReadTimeout: requestTimeout, WriteTimeout: requestTimeout,
		// A batch is compared with the broker's limit as a whole.
		BatchBytes: 3 * maxJobBytes,
		Completion: func(messages []kafka.Message, err error) {
			if err == nil && messages[0].Topic == q.Topic() {
				q.receipts.note(messages)
			}
		},
	}
	return q
}

func (q *Queue) dialer() *kafka.Dialer {
	return &kafka.Dialer{ClientID: "cachecanal", Timeout: dialTimeout, TLS: q.config.TLS, SASLMechanism: q.config.SASL}
}

// Close closes all connections.
func (q *Queue) Close() error {
	defer q.transport.CloseIdleConnections()
	return q.writer.Close()
}

// Topic is the name of the retry topic, and of its consumer group.
func (q *Queue) Topic() string { return "cachecanal." + q.config.Pipeline + ".retry" }

// DeadTopic is the name of the dead-letter topic, and of the group that replays it.
func (q *Queue) DeadTopic() string { return "cachecanal." + q.config.Pipeline + ".dead" }

// Publish returns nil once every in-sync replica has the keys. After an error, some of them may be there.
func (q *Queue) Publish(ctx context.Context, keys []target.Target) error {
	return q.publish(ctx, keys, q.ownHeaders())
}

func (q *Queue) message(keys []target.Target, headers []kafka.Header) kafka.Message {
	return kafka.Message{Topic: q.Topic(), Value: Job{q.config.Pipeline, time.Now(), keys}.Encode(), Headers: headers}
}

func (q *Queue) publish(ctx context.Context, keys []target.Target, headers []kafka.Header) error {
	var messages []kafka.Message
	for _, group := range splitKeys(keys) {
		messages = append(messages, q.message(group, headers))
	}
	q.publishing.Lock()
	defer q.publishing.Unlock()
	if err := q.writeJobs(ctx, messages...); err != nil {
		return err
	}
	if err := q.announceLoss(ctx); err != nil {
		return err
	}
	if q.receipts.hasLoss() { // The sweep request is skipped too, and a restart would forget that.
		return errLogCut
	}
	return nil
}

func (q *Queue) write(ctx context.Context, messages ...kafka.Message) error {
	if err := q.createTopics(ctx); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 4*requestTimeout)
	defer cancel()
	err := q.writer.WriteMessages(ctx, messages...)
	failed := q.Topic()
	if each, ok := errors.AsType[kafka.WriteErrors](err); ok {
		i := slices.IndexFunc(each, func(err error) bool { return err != nil })
		failed, err = messages[i].Topic, each[i]
	}
	if err != nil {
		q.created.Store(false)
		return q.explainAccess(err, toWrite, failed)
	}
	return nil
}

// partitions returns each partition of the two topics, by topic. A missing topic has none.
func (q *Queue) partitions(ctx context.Context) (map[string][]int, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	metadata, err := q.client.Metadata(ctx, &kafka.MetadataRequest{Topics: []string{q.Topic(), q.DeadTopic()}})
	if err != nil {
		return nil, q.explain(err)
	}
	found := map[string][]int{}
	for _, topic := range metadata.Topics {
		if topic.Error != nil && !errors.Is(topic.Error, kafka.UnknownTopicOrPartition) {
			return nil, q.explainAccess(topic.Error, toSee, topic.Name)
		}
		for _, partition := range topic.Partitions {
			found[topic.Name] = append(found[topic.Name], partition.ID)
		}
	}
	return found, nil
}

func (q *Queue) createTopics(ctx context.Context) error {
	if q.created.Load() {
		return nil
	}
	if err := q.requestTopics(ctx, false); err != nil {
		return err
	}
	q.created.Store(true)
	return nil
}

// requestTopics looks first, since an account that may use the topics need not be allowed to create them.
func (q *Queue) requestTopics(ctx context.Context, validateOnly bool) error {
	found, err := q.partitions(ctx)
	if err != nil {
		return err
	}
	request := &kafka.CreateTopicsRequest{ValidateOnly: validateOnly}
	for topic, count := range map[string]int{q.Topic(): cmp.Or(q.config.Partitions, defaultPartitions), q.DeadTopic(): 1} {
		if len(found[topic]) == 0 {
			q.lastCommits.Delete(topic)
			request.Topics = append(request.Topics, kafka.TopicConfig{Topic: topic, NumPartitions: count, ReplicationFactor: -1})
		}
	}
	if len(request.Topics) == 0 {
		return nil
	}
	response, err := q.client.CreateTopics(ctx, request)
	if err != nil {
		return q.explainAccess(err, toCreate, request.Topics[0].Topic)
	}
	var errs []error
	for topic, err := range response.Errors {
		if err != nil && !errors.Is(err, kafka.TopicAlreadyExists) {
			errs = append(errs, q.explainAccess(fmt.Errorf("create the topic %s: %w", topic, err), toCreate, topic))
		}
	}
	return refusalsFirst(errs...)
}
