package main

import (
	"fmt"
	"strconv"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/cachecanal/cachecanal/internal/servers"
	"github.com/cachecanal/cachecanal/internal/text"
	"github.com/cachecanal/cachecanal/invalidator/target"
	"github.com/cachecanal/cachecanal/retry"
)

// kafkaDrain sets each size of job beside the catch-up on transactions of that size.
func kafkaDrain(r *rig) {
	keys := scaled(1_000_000)
	single, bulk := r.singleBacklog(), r.bulkBacklog()
	drain := func(keysPerJob int) func() float64 {
		return func() float64 {
			broker := must(servers.StartKafka(r.dir))
			defer broker.Kill()
			publish(broker, keys, keysPerJob)
			r.emptyCache()
			r.fill("user", keys)
			d := r.configure(map[string]any{"kafka": map[string]any{"brokers": broker.Addr}}, usersRule)
			return r.deleteRate(keys, func() *servers.Process { return r.launch(nil, *binary, "retry", "-c", d.path) })
		}
	}
	rates := compare("Draining "+text.Count(keys, "key")+" from Kafka (kfake)", "keys/s",
		contender{"jobs of one key", drain(1)}, single.deleter("direct, single rows", single.resume),
		contender{"jobs of 1,000 keys", drain(1000)}, bulk.deleter("direct, 1,000 rows", bulk.resume))
	atLeast("share of the direct rate, one key", rates["jobs of one key"]/rates["direct, single rows"], 0.5)
	atLeast("share of the direct rate, 1,000 keys", rates["jobs of 1,000 keys"]/rates["direct, 1,000 rows"], 0.5)
}

func publish(broker *servers.Kafka, keys, keysPerJob int) {
	queue := retry.Open(retry.Config{Pipeline: "default", Brokers: []string{broker.Addr}})
	defer queue.Close()
	check(servers.Until(patience, func() error { return queue.Publish(ctx, target.Keys("creates the topic")) }))
	writer := &kafka.Writer{
		Addr: kafka.TCP(broker.Addr), Topic: queue.Topic(), RequiredAcks: kafka.RequireAll, Transport: &kafka.Transport{},
		BatchSize: 5000, BatchBytes: 500_000, BatchTimeout: time.Millisecond,
	}
	defer writer.Close()
	var messages []kafka.Message
	for first := 0; first < keys; first += keysPerJob {
		job := retry.Job{Pipeline: "default", Created: time.Now()}
		for id := first; id < min(first+keysPerJob, keys); id++ {
			job.Targets = append(job.Targets, target.Key("user:"+strconv.Itoa(id)))
		}
		if messages = append(messages, kafka.Message{Value: job.Encode()}); len(messages) == 20_000 || first+keysPerJob >= keys {
			if err := writer.WriteMessages(ctx, messages...); err != nil {
				check(fmt.Errorf("publish: %w", err))
			}
			messages = nil
		}
	}
}
