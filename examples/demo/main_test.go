package main

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/internal/daemontest"
	"github.com/cachecanal/cachecanal/internal/servers"
	"github.com/cachecanal/cachecanal/internal/servertest"
)

const asDemo = "RUN_AS_DEMO"

func TestMain(m *testing.M) {
	if os.Getenv(asDemo) != "" {
		main()
		return
	}
	os.Exit(daemontest.Main(m))
}

// demo is the program, run as a user would.
type demo struct {
	*exec.Cmd
	t        *testing.T
	keyboard io.Writer
	log, tmp string
}

func launch(t *testing.T, args ...string) *demo {
	for variable, program := range map[string]string{"MYSQLD": "mysqld", "MARIADBD": "mariadbd", "REDIS_SERVER": "redis-server"} {
		_, err := servers.Program(variable, program)
		servertest.Started(t, err)
	}
	d := &demo{t: t, log: filepath.Join(t.TempDir(), "log"), tmp: t.TempDir()}
	d.Cmd = exec.CommandContext(t.Context(), os.Args[0], append([]string{"-daemon", daemontest.Binary(t)}, args...)...)
	d.Env = append(os.Environ(), asDemo+"=1", "TMPDIR="+d.tmp, "GORACE=atexit_sleep_ms=0")
	log, err := os.Create(d.log)
	require.NoError(t, err)
	defer log.Close()
	d.Stdout, d.Stderr = log, log
	d.keyboard, err = d.StdinPipe()
	require.NoError(t, err)
	require.NoError(t, d.Start())
	return d
}

func (d *demo) output() string {
	text, _ := os.ReadFile(d.log)
	return string(text)
}

func (d *demo) await(pattern string) (match string) {
	d.t.Helper()
	servertest.Eventually(d.t, func() error {
		if match = regexp.MustCompile(pattern).FindString(d.output()); match == "" {
			return fmt.Errorf("no %s in:\n%s", pattern, d.output())
		}
		return nil
	})
	return match
}

// ends requires the exit status, and that no server or file is left.
func (d *demo) ends(status int) {
	d.t.Helper()
	_ = d.Wait()
	require.Equal(d.t, status, d.ProcessState.ExitCode(), d.output())
	left, err := os.ReadDir(d.tmp)
	require.NoError(d.t, err)
	assert.Empty(d.t, left)
	for _, addr := range regexp.MustCompile(`127\.0\.0\.1:\d+`).FindAllString(d.output(), -1) {
		_, err := net.Dial("tcp", addr)
		assert.Error(d.t, err, "%s still listens", addr)
	}
}

func TestTheTourAndThePrompt(t *testing.T) {
	d := launch(t, "-keep")
	d.await(`deleted user:1 user:email:ada@example.com`)
	d.await(`stale +order:1  shows "teapot 5", and the database has "blue teapot"`)
	d.await(`(?s)deleted product:5 order:1 order:2 .*fresh +order:1  shows "red teapot"`)
	d.await(`[1-9]\d* stale keys? +[1-9]\d* jobs? in Kafka`)
	d.await(` 0 stale keys +0 jobs in Kafka`)
	tour, _, _ := strings.Cut(d.await(`(?s).*Your turn`), "Your turn")
	assert.Regexp(t, `No key is stuck. 207 keys checked`, tour, "the audit compares every key")
	assert.NotContains(t, tour, "\x1b")
	tour, _, _ = strings.Cut(tour, "compares every key") // The rest is the report's own.
	for line := range strings.SplitSeq(tour, "\n") {
		assert.LessOrEqual(t, utf8.RuneCountInString(line), 100, line)
	}
	dashboard, err := http.Get(d.await(`http://\S+`))
	require.NoError(t, err)
	require.NoError(t, dashboard.Body.Close())
	assert.Equal(t, http.StatusOK, dashboard.StatusCode)

	for _, exchange := range [][2]string{
		{"UPDATE products SET stock = 0 WHERE id = 77;", `deleted product:77\n`},
		{"SELECT id, stock FROM products WHERE id = 77", `id +stock\n +77 +0\n`},
		{"nonsense", `Error 1064`},
		{"TRUNCATE users", `deleted user:.*user:.*user:.*user:`},
	} {
		fmt.Fprintln(d.keyboard, exchange[0])
		d.await(exchange[1])
	}
	require.NoError(t, d.Process.Signal(os.Interrupt))
	d.ends(0)
}

func TestCtrlCDuringTheTourCleansUp(t *testing.T) {
	d := launch(t, "-database", "mariadb")
	d.await(`(?s)MariaDB.*Redis refuses deletes`)
	require.NoError(t, d.Process.Signal(os.Interrupt))
	d.ends(interrupted)
}

func TestAMissingDaemonNamesTheFix(t *testing.T) {
	d := launch(t, "-daemon", "no/such/cachecanal")
	d.ends(1)
	assert.Contains(t, d.output(), "fix: run make demo")
}
