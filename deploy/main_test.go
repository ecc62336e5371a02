// Package deploy_test checks the files in this folder, and follows the pages that explain them.
package deploy_test

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/internal/daemontest"
	"github.com/cachecanal/cachecanal/internal/servers"
	"github.com/cachecanal/cachecanal/internal/servertest"
)

func TestMain(m *testing.M) { os.Exit(daemontest.Main(m)) }

func read(t *testing.T, path string) string {
	t.Helper()
	contents, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(contents)
}

func write(t *testing.T, path, contents string) string {
	t.Helper()
	require.NoError(t, os.WriteFile(path, []byte(contents), 0o600))
	return path
}

// blocks returns a page's code blocks in one language.
func blocks(t *testing.T, page, language string) (code []string) {
	t.Helper()
	for _, found := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(read(t, page), -1) {
		code = append(code, found[1])
	}
	require.NotEmpty(t, code)
	return code
}

// program returns the path of a program that scripts/install.sh has linked.
func program(t *testing.T, name string) string {
	t.Helper()
	path, err := servers.Program(strings.ToUpper(strings.ReplaceAll(name, "-", "_")), name)
	servertest.Started(t, err)
	return path
}

// shell is a user's terminal, in which the addresses in the docs stand for those of the test's own servers.
type shell struct {
	t    *testing.T
	dir  string
	env  []string
	swap []string
}

// newShell starts in an empty folder, with these programs first on its PATH.
func newShell(t *testing.T, programs ...string) *shell {
	path := os.Getenv("PATH")
	for _, p := range programs {
		path = filepath.Dir(p) + ":" + path
	}
	return &shell{t: t, dir: t.TempDir(), env: []string{"PATH=" + path, "GORACE=atexit_sleep_ms=0", "REDIS_PASSWORD=", "SHOP_PASSWORD="}}
}

func (s *shell) local(text string) string { return strings.NewReplacer(s.swap...).Replace(text) }

// try returns what a script printed, and its exit status. A script that only exports a variable does so for the rest.
func (s *shell) try(script string) (output string, status int) {
	s.t.Helper()
	if assignment, ok := strings.CutPrefix(strings.TrimSpace(script), "export "); ok {
		s.env = append(s.env, strings.ReplaceAll(assignment, "'", ""))
		return "", 0
	}
	ctx, cancel := context.WithTimeout(s.t.Context(), 10*servertest.Patience)
	defer cancel()
	command := exec.CommandContext(ctx, "bash", "-ec", s.local(script))
	command.Dir, command.Env = s.dir, append(os.Environ(), s.env...)
	printed, err := command.CombinedOutput()
	require.NotNil(s.t, command.ProcessState, err)
	return string(printed), command.ProcessState.ExitCode()
}

func (s *shell) run(script string) string {
	s.t.Helper()
	output, status := s.try(script)
	require.Zero(s.t, status, "%s\n%s", script, output)
	return output
}

// start leaves one command running until the test ends.
func (s *shell) start(command string) *servers.Process {
	p := &servers.Process{
		Command: []string{"bash", "-c", `cd "$0" && exec ` + s.local(command), s.dir},
		Env:     s.env, LogPath: filepath.Join(s.t.TempDir(), "log"),
	}
	require.NoError(s.t, p.Start())
	s.t.Cleanup(func() {
		if p.Kill(); s.t.Failed() {
			s.t.Logf("%s\n%s", command, p.Output())
		}
	})
	return p
}

// tool runs a program in this folder.
func tool(t *testing.T, name, arguments string) string {
	t.Helper()
	s := newShell(t)
	s.dir, s.env = ".", append(s.env, "TOOL="+program(t, name))
	return s.run(`"$TOOL" ` + arguments)
}

// bareDatabase starts a server that has no account for cachecanal yet.
func bareDatabase(t *testing.T, flavor servers.Flavor) *servers.Database {
	database := servertest.Database(t, flavor)
	execute(t, database, "DROP USER cachecanal@localhost, cachecanal@'"+servers.Host+"'")
	return database
}

func execute(t *testing.T, database *servers.Database, sql string) {
	t.Helper()
	_, err := database.Root.Exec(sql)
	require.NoError(t, err)
}
