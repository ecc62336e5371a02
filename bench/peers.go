package main

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/go-mysql-org/go-mysql/canal"
	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"
	"github.com/redis/go-redis/v9"

	"github.com/cachecanal/cachecanal/internal/servers"
)

// peerVariable makes this program a peer, so that each has a process of its own, as the daemon has.
const peerVariable = "CACHECANAL_BENCH_PEER"

const peerServerID = 4242

type peerSpec struct {
	// KeysPerDelete is zero for the reader that decodes nothing, which exits at To.
	KeysPerDelete        int
	Flavor, MySQL, Redis string
	From, To             mysql.Position
}

func runPeer(text string) {
	var spec peerSpec
	check(json.Unmarshal([]byte(text), &spec))
	if spec.KeysPerDelete == 0 {
		readRaw(spec)
		return
	}
	config := canal.NewDefaultConfig()
	config.Addr, config.User, config.Password, config.Flavor = spec.MySQL, servers.User, servers.Password, spec.Flavor
	config.ServerID, config.Dump.ExecutionPath, config.Logger = peerServerID, "", slog.New(slog.DiscardHandler)
	config.IncludeTableRegex = []string{`^shop\.users$`}
	c := must(canal.NewCanal(config))
	d := &deleter{client: redis.NewClient(&redis.Options{Addr: spec.Redis}), limit: spec.KeysPerDelete}
	c.SetEventHandler(d)
	if d.limit > 1 {
		go func() {
			for range time.Tick(10 * time.Millisecond) {
				d.mu.Lock()
				check(d.flush())
				d.mu.Unlock()
			}
		}()
	}
	check(c.RunFrom(spec.From))
}

// deleter is what most teams write.
type deleter struct {
	canal.DummyEventHandler
	client *redis.Client
	limit  int

	mu   sync.Mutex
	keys []string
}

func (d *deleter) OnRow(event *canal.RowsEvent) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	for i := 0; i < len(event.Rows); i += 2 { // An update has two images.
		if d.keys = append(d.keys, fmt.Sprint("user:", event.Rows[i][0])); len(d.keys) >= d.limit {
			if err := d.flush(); err != nil {
				return err
			}
		}
	}
	return nil
}

func (d *deleter) flush() error {
	if len(d.keys) == 0 {
		return nil
	}
	defer func() { d.keys = d.keys[:0] }()
	return d.client.Del(ctx, d.keys...).Err()
}

type rawReader struct {
	file string
	to   mysql.Position
	done func()
}

func (r *rawReader) HandleEvent(event *replication.BinlogEvent) error {
	if rotate, ok := event.Event.(*replication.RotateEvent); ok {
		r.file = string(rotate.NextLogName)
	} else if event.Header.LogPos >= r.to.Pos && r.file == r.to.Name {
		r.done()
	}
	return nil
}

func readRaw(spec peerSpec) {
	reached := make(chan struct{})
	syncer := replication.NewBinlogSyncer(replication.BinlogSyncerConfig{
		ServerID: peerServerID, Flavor: spec.Flavor, Host: spec.MySQL, User: servers.User, Password: servers.Password,
		RawModeEnabled: true, VerifyChecksum: true, DiscardGTIDSet: true, Logger: slog.New(slog.DiscardHandler),
		SynchronousEventHandler: &rawReader{to: spec.To, done: sync.OnceFunc(func() { close(reached) })},
	})
	must(syncer.StartSync(spec.From))
	<-reached
}
