package lock_test

import (
	"context"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
)

// BenchmarkThroughput counts cycles of Lock and Unlock. Each worker has a client of its own, as a process would.
func BenchmarkThroughput(b *testing.B) {
	for _, kind := range kinds {
		b.Run(kind, func(b *testing.B) {
			server := startBackend(b, kind)
			var clients []client
			for range 8 {
				clients = append(clients, server.client(b, 0))
			}
			cycle(b, clients, len(clients), 2000) // Opens the connections and warms the JVM.
			b.Run("alone", func(b *testing.B) { cycle(b, clients[:1], 1, b.N) })
			b.Run("8-on-one-name", func(b *testing.B) { cycle(b, clients, 1, b.N) })
			b.Run("8-on-8-names", func(b *testing.B) { cycle(b, clients, len(clients), b.N) })
		})
	}
}

func cycle(b *testing.B, clients []client, names, cycles int) {
	var done atomic.Int64
	var running sync.WaitGroup
	for i, c := range clients {
		running.Go(func() {
			for done.Add(1) <= int64(cycles) {
				held, err := c.Lock(context.Background(), strconv.Itoa(i%names))
				if !assert.NoError(b, err) || !assert.NoError(b, held.Unlock(context.Background())) {
					return
				}
			}
		})
	}
	running.Wait()
	b.ReportMetric(float64(cycles)/b.Elapsed().Seconds(), "locks/s")
	b.ReportMetric(0, "ns/op")
}
