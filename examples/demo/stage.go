package main

import (
	"bytes"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"text/template"
	"time"

	"github.com/cachecanal/cachecanal/internal/pause"
	"github.com/cachecanal/cachecanal/internal/servers"
	"github.com/cachecanal/cachecanal/retry"
)

//go:embed cachecanal.yaml
var configTemplate string

// patience bounds each wait. It is reached only when something is broken.
const patience = time.Minute

// stage is the servers, the shop and the daemon.
type stage struct {
	dir      string
	database *servers.Database
	redis    *servers.Redis
	kafka    *servers.Kafka
	queue    *retry.Queue
	shop     *shop
	daemon   servers.Process
	binary   string
	listen   string
	undo     []func()
}

func (s *stage) configPath() string { return filepath.Join(s.dir, "cachecanal.yaml") }

func (s *stage) dashboard() string { return "http://" + s.listen + "/" }

// start brings up each part. Call close even after an error.
func (s *stage) start(ctx context.Context, settings settings, out *screen) (err error) {
	if s.binary, err = exec.LookPath(settings.daemon); err != nil {
		return fmt.Errorf("%w; fix: run make demo, which builds it", err)
	}
	if s.dir, err = os.MkdirTemp("", "cachecanal-demo"); err != nil {
		return err
	}
	s.undo = append(s.undo, func() { _ = os.RemoveAll(s.dir) })
	for _, part := range []struct {
		name  string
		start func(context.Context) (name, place string, err error)
	}{
		{"the database", func(ctx context.Context) (string, string, error) { return s.startDatabase(ctx, settings.database) }},
		{"Redis", s.startRedis}, {"Kafka", s.startKafka}, {"the daemon", s.startDaemon},
	} {
		out.draft("  … starting %s", part.name)
		name, place, err := part.start(ctx)
		if errors.Is(err, servers.ErrNotInstalled) {
			return fmt.Errorf("%s is not installed; fix: run scripts/install.sh database redis", part.name)
		} else if err = errors.Join(err, ctx.Err()); err != nil {
			return err
		}
		out.line("  %s  %-18s%s", out.paint(green, "✓"), name, place)
	}
	return nil
}

func (s *stage) close() {
	for _, undo := range slices.Backward(s.undo) {
		undo()
	}
}

func (s *stage) startDatabase(ctx context.Context, wanted string) (name, place string, err error) {
	err = servers.ErrNotInstalled
	for _, flavor := range servers.Flavors {
		if errors.Is(err, servers.ErrNotInstalled) && (wanted == "" || wanted == string(flavor)) {
			s.database, err = servers.StartDatabase(s.dir, flavor)
		}
	}
	if err != nil {
		return "", "", err
	}
	s.undo = append(s.undo, s.database.Close)
	var version string
	err = s.database.Root.QueryRowContext(ctx, "SELECT SUBSTRING_INDEX(VERSION(), '-', 1)").Scan(&version)
	return map[servers.Flavor]string{servers.MySQL: "MySQL ", servers.MariaDB: "MariaDB "}[s.database.Flavor] + version,
		s.database.Addr, err
}

func (s *stage) startRedis(ctx context.Context) (name, place string, err error) {
	if s.redis, err = servers.StartRedis(s.dir, "--notify-keyspace-events", "Eg"); err != nil {
		return "", "", err
	}
	s.undo = append(s.undo, s.redis.Close)
	// The daemon has an account of its own, so that its deletes can be refused while the shop reads on.
	err = s.redis.Client.ACLSetUser(ctx, servers.User, "on", ">"+servers.Password, "~*", "+@all").Err()
	return "Redis " + s.redis.Client.InfoMap(ctx, "server").Item("Server", "redis_version"), s.redis.Addr, err
}

func (s *stage) startKafka(context.Context) (name, place string, err error) {
	if s.kafka, err = servers.StartKafka(s.dir); err != nil {
		return "", "", err
	}
	s.queue = retry.Open(retry.Config{Pipeline: "default", Brokers: []string{s.kafka.Addr}})
	s.undo = append(s.undo, s.kafka.Kill, func() { _ = s.queue.Close() })
	return "Kafka", s.kafka.Addr + "  (kfake, an in-process broker)", nil
}

func (s *stage) startDaemon(ctx context.Context) (name, place string, err error) {
	if s.shop, err = openShop(ctx, s.database, s.redis.Client); err != nil {
		return "", "", err
	}
	s.undo = append(s.undo, func() { _ = s.shop.db.Close() })
	s.listen = servers.FreeAddr()
	if err := s.writeConfig(""); err != nil {
		return "", "", err
	}
	s.daemon = servers.Process{Command: []string{s.binary, "run", "-c", s.configPath()}, LogPath: filepath.Join(s.dir, "daemon.log")}
	if err := s.daemon.Start(); err != nil {
		return "", "", err
	}
	s.undo = append(s.undo, s.daemon.Kill)
	return "cachecanal run", s.dashboard() + "  (its dashboard)", s.await(ctx, 20*time.Millisecond, s.ready)
}

// writeConfig gives the orders' pages a rule with this query or, if it is empty, a rule on their table.
func (s *stage) writeConfig(query string) error {
	var config bytes.Buffer
	if err := template.Must(template.New("").Parse(configTemplate)).Execute(&config, map[string]string{
		"MySQL": s.database.Addr, "Redis": s.redis.Addr, "Kafka": s.kafka.Addr, "Listen": s.listen,
		"User": servers.User, "Password": servers.Password, "Query": query,
	}); err != nil {
		return err
	}
	return os.WriteFile(s.configPath(), config.Bytes(), 0o600)
}

// ready returns the reason that the daemon's /readyz gives, or nil.
func (s *stage) ready() error {
	response, err := (&http.Client{Timeout: time.Second}).Get(s.dashboard() + "readyz")
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if reason, _ := io.ReadAll(response.Body); response.StatusCode != http.StatusOK {
		return errors.New(strings.TrimSpace(string(reason)))
	}
	return nil
}

// await calls check until it returns nil. If that does not happen, the error has the daemon's log.
func (s *stage) await(ctx context.Context, period time.Duration, check func() error) error {
	for deadline := time.Now().Add(patience); ; {
		err := check()
		if err == nil {
			return nil
		}
		if time.Now().After(deadline) || !s.daemon.Alive() {
			return fmt.Errorf("%w. The daemon's log:\n%s", err, s.daemon.Output())
		}
		if err := pause.For(ctx, period); err != nil {
			return err
		}
	}
}
