package strategies_test

import (
	"context"
	"expvar"
	"fmt"
	"log"
	"time"

	"github.com/cachecanal/cachecanal/strategies"
)

// An application calls [strategies.New] with its go-redis client. The examples use a store that needs no server.
func Example() {
	ctx, row := context.Background(), 100
	stock, err := strategies.NewOnStore[int](newMemory(), strategies.Options{})
	if err != nil {
		log.Fatal(err)
	}
	load := func(context.Context) (int, error) {
		fmt.Println("SELECT")
		return row, nil
	}

	fmt.Println(stock.Get(ctx, "stock:42", load))
	fmt.Println(stock.Get(ctx, "stock:42", load))
	fmt.Println(stock.Write(ctx, []string{"stock:42"}, func(context.Context, *strategies.Change[int]) error {
		row--
		return nil
	}))
	fmt.Println(stock.Get(ctx, "stock:42", load))
	// Output:
	// SELECT
	// 100 <nil>
	// 100 <nil>
	// <nil>
	// SELECT
	// 99 <nil>
}

func ExampleOptions() {
	var reads expvar.Map
	options := strategies.Options{
		TTL:          10 * time.Minute,
		EarlyRefresh: 30 * time.Second,
		Hooks: strategies.Hooks{
			Read: func(_ string, hit bool) { reads.Add(fmt.Sprint("hit=", hit), 1) },
		},
	}
	cache, err := strategies.NewOnStore[string](newMemory(), options)
	if err != nil {
		log.Fatal(err)
	}
	defer cache.Close(context.Background())
	for range 3 {
		_, _ = cache.Get(context.Background(), "greeting", func(context.Context) (string, error) { return "hello", nil })
	}
	fmt.Println(reads.String())
	// Output: {"hit=false": 1, "hit=true": 2}
}

func ExampleDoubleDelete() {
	options := strategies.Options{
		Strategy: strategies.DoubleDelete(strategies.DoubleDeleteOptions{Watchdog: true, Background: true}),
	}
	store := newMemory()
	cache, err := strategies.NewOnStore[int](store, options)
	if err != nil {
		log.Fatal(err)
	}
	ctx := context.Background()
	_ = cache.Write(ctx, []string{"stock:42"}, func(context.Context, *strategies.Change[int]) error { return nil })
	fmt.Println(cache.Close(ctx), store.count("delete"))
	// Output: <nil> 2
}
