// Package daemontest runs the built cachecanal binary in tests.
package daemontest

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/internal/servers"
	"github.com/cachecanal/cachecanal/internal/servertest"
)

const mainPackage = "github.com/cachecanal/cachecanal/cmd/cachecanal"

var (
	buildDir string
	builds   sync.Map
	// Builds that ran side by side would each compile the packages that they share.
	building sync.Mutex
)

// Main runs a package's tests, and removes the binaries that they built. Call it from TestMain.
func Main(m *testing.M) (status int) {
	var err error
	if buildDir, err = os.MkdirTemp("", "cachecanal-build"); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	defer os.RemoveAll(buildDir)
	return m.Run()
}

// Build returns the path of the binary, built with these flags of go build. It builds each kind once.
func Build(t testing.TB, flags ...string) string {
	t.Helper()
	require.NotEmpty(t, buildDir, "TestMain must call daemontest.Main")
	build, _ := builds.LoadOrStore(strings.Join(flags, " "), sync.OnceValues(func() (string, error) {
		building.Lock()
		defer building.Unlock()
		dir, err := os.MkdirTemp(buildDir, "")
		if err != nil {
			return "", err
		}
		path := filepath.Join(dir, "cachecanal")
		// Debugging information takes half of the link's time, and stack traces do not need it.
		arguments := slices.Concat([]string{"build", "-o", path, "-ldflags=-w"}, flags, []string{mainPackage})
		if output, err := exec.Command("go", arguments...).CombinedOutput(); err != nil {
			return "", fmt.Errorf("%w\n%s", err, output)
		}
		return path, nil
	}))
	path, err := build.(func() (string, error))()
	require.NoError(t, err)
	return path
}

// Binary returns the binary, with the race detector if the test has it.
func Binary(t testing.TB) string {
	t.Helper()
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		return Build(t, "-race")
	}
	return Build(t)
}

// A program with the race detector otherwise sleeps for a second as it exits.
const raceOptions = "GORACE=atexit_sleep_ms=0"

// Daemon is a configuration, and the process that was last launched with it.
type Daemon struct {
	servers.Process
	Binary string
	// Config, unless nil, is written to ConfigPath before each command.
	Config           map[string]any
	ConfigPath       string
	Listen, StateDir string

	t testing.TB
}

// New returns a daemon with no rules and no second delete. When the test ends, it is killed, and its log is checked
// for races, panics and the password, and shown if the test failed.
func New(t testing.TB, mysqlAddr string, redisAddrs ...string) *Daemon {
	dir := t.TempDir()
	d := &Daemon{
		t: t, Binary: Binary(t), ConfigPath: filepath.Join(dir, "cachecanal.yaml"),
		Listen: servers.FreeAddr(), StateDir: filepath.Join(dir, "state"),
	}
	d.LogPath, d.Env = filepath.Join(dir, "log"), []string{raceOptions}
	d.Config = map[string]any{
		"mysql":     map[string]any{"addr": mysqlAddr, "user": servers.User, "password": servers.Password},
		"redis":     map[string]any{"addrs": redisAddrs},
		"state_dir": d.StateDir, "listen": d.Listen, "second_delete": "0s",
	}
	t.Cleanup(func() {
		d.Kill()
		log := d.Output()
		if checkOutput(t, log); t.Failed() {
			t.Logf("the end of the daemon's log:\n%s", log[max(len(log)-6000, 0):])
		}
	})
	return d
}

func checkOutput(t testing.TB, output string) {
	for _, forbidden := range []string{servers.Password, "DATA RACE", "goroutine "} {
		if at := strings.Index(output, forbidden); at >= 0 {
			t.Errorf("the output holds %q:\n%.8000s", forbidden, output[at:])
		}
	}
}

// Set sets a field of the configuration, such as "mysql.replicas".
func (d *Daemon) Set(path string, value any) {
	section, names := d.Config, strings.Split(path, ".")
	for _, name := range names[:len(names)-1] {
		if section[name] == nil {
			section[name] = map[string]any{}
		}
		section = section[name].(map[string]any)
	}
	section[names[len(names)-1]] = value
}

// Rule adds a rule, and returns it for further fields.
func (d *Daemon) Rule(table string, keys ...string) map[string]any {
	rules, _ := d.Config["rules"].([]any)
	rule := map[string]any{"table": table, "keys": keys}
	d.Config["rules"] = append(rules, rule)
	return rule
}

// WriteConfig writes Config to ConfigPath.
func (d *Daemon) WriteConfig() {
	if d.Config == nil {
		return
	}
	text, err := json.MarshalIndent(d.Config, "", "  ")
	require.NoError(d.t, err)
	require.NoError(d.t, os.WriteFile(d.ConfigPath, text, 0o600))
}

// Init runs init for the configured servers. Later commands use the file that it wrote, as it is.
func (d *Daemon) Init(flags ...string) Result {
	d.t.Helper()
	mysql, redis := d.Config["mysql"].(map[string]any), d.Config["redis"].(map[string]any)
	d.Config, d.Env = nil, append(d.Env, "MYSQL_PASSWORD="+servers.Password)
	require.NoError(d.t, os.RemoveAll(d.ConfigPath))
	return d.Run(append([]string{
		"init", "--listen", d.Listen, "--mysql.addr", mysql["addr"].(string), "--redis.addrs", strings.Join(redis["addrs"].([]string), ","),
	}, flags...)...)
}

func (d *Daemon) commandLine(words []string) []string {
	d.WriteConfig()
	return slices.Concat([]string{d.Binary}, words, []string{"-c", d.ConfigPath})
}

// Launch starts a command and does not wait.
func (d *Daemon) Launch(words ...string) {
	d.t.Helper()
	d.Command = d.commandLine(words)
	require.NoError(d.t, d.Process.Start())
}

// Start launches run and waits until it is ready.
func (d *Daemon) Start(flags ...string) {
	d.t.Helper()
	d.Launch(append([]string{"run"}, flags...)...)
	d.AwaitReady()
}

// AwaitReady waits until /readyz says so.
func (d *Daemon) AwaitReady() {
	d.t.Helper()
	servertest.Eventually(d.t, func() error {
		require.True(d.t, d.Alive(), "the daemon has exited")
		return d.Ready()
	})
}

// Ready returns the reason that /readyz gives, or nil.
func (d *Daemon) Ready() error {
	status, body, err := d.Get("/readyz")
	if err == nil && status != http.StatusOK {
		return errors.New(body)
	}
	return err
}

// Get fetches one of the daemon's pages.
func (d *Daemon) Get(path string) (status int, body string, err error) {
	response, err := http.Get("http://" + d.Listen + path)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return response.StatusCode, string(text), err
}

// AwaitLog waits until the log holds the text.
func (d *Daemon) AwaitLog(text string) {
	d.t.Helper()
	servertest.Eventually(d.t, func() error {
		if !strings.Contains(d.Output(), text) {
			return fmt.Errorf("the log does not hold %q", text)
		}
		return nil
	})
}

// Result is what a command printed, and its exit status.
type Result struct {
	Status         int
	Stdout, Stderr string
}

// Output returns both streams.
func (r Result) Output() string { return r.Stdout + r.Stderr }

// Run runs a command to its end, beside any that was launched.
func (d *Daemon) Run(words ...string) Result {
	d.t.Helper()
	ctx, cancel := context.WithTimeout(d.t.Context(), 2*servertest.Patience)
	defer cancel()
	line := d.commandLine(words)
	command := exec.CommandContext(ctx, line[0], line[1:]...)
	var stdout, stderr bytes.Buffer
	command.Stdout, command.Stderr, command.Env = &stdout, &stderr, append(os.Environ(), d.Env...)
	if err := command.Run(); !errors.As(err, new(*exec.ExitError)) {
		require.NoError(d.t, err)
	}
	result := Result{command.ProcessState.ExitCode(), stdout.String(), stderr.String()}
	require.NoError(d.t, ctx.Err(), "%v did not end:\n%s", words, result.Output())
	checkOutput(d.t, result.Output())
	return result
}
