package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/internal/daemontest"
	"github.com/cachecanal/cachecanal/internal/servers"
)

type textCase struct {
	name  string
	tags  []string
	steps []step
}

type step struct {
	line       int
	verb, text string
}

func readCases(t *testing.T, path string) (cases []*textCase) {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	common := &textCase{}
	current := common
	for i, line := range strings.Split(string(text), "\n") {
		verb, rest, _ := strings.Cut(strings.TrimSpace(line), " ")
		switch {
		case verb == "==":
			words := strings.Fields(rest)
			current = &textCase{name: words[0], tags: words[1:], steps: slices.Clone(common.steps)}
			cases = append(cases, current)
		case verb != "" && verb[0] != '#':
			require.Contains(t, steps, verb, "%s:%d", path, i+1)
			current.steps = append(current.steps, step{i + 1, verb, strings.TrimSpace(rest)})
		}
	}
	require.NotEmpty(t, cases, path)
	return cases
}

func (c *textCase) runsOn(flavor servers.Flavor) bool {
	return slices.Contains(c.tags, string(flavor)) ||
		!slices.ContainsFunc(servers.Flavors, func(other servers.Flavor) bool { return slices.Contains(c.tags, string(other)) })
}

func TestCases(t *testing.T) {
	t.Parallel()
	paths, err := filepath.Glob("cases/*.txt")
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	for _, path := range paths {
		for _, c := range readCases(t, path) {
			for _, flavor := range slices.DeleteFunc(slices.Clone(servers.Flavors), func(f servers.Flavor) bool { return !c.runsOn(f) }) {
				t.Run(strings.TrimSuffix(filepath.Base(path), ".txt")+"/"+c.name+"/"+string(flavor), func(t *testing.T) {
					t.Parallel()
					c.run(t, path, flavor)
				})
			}
		}
	}
}

func (c *textCase) run(t *testing.T, path string, flavor servers.Flavor) {
	w := newWorld(t, flavor, c.tags...)
	// The race detector takes several times the CPU and the memory, so a case has it on one database at most.
	if flavor == servers.MySQL && c.runsOn(servers.MariaDB) || slices.ContainsFunc(c.steps, func(s step) bool { return s.verb == "memory" }) {
		w.daemon.Binary = daemontest.Build(t)
	}
	var current step
	defer func() {
		if t.Failed() {
			t.Logf("at %s:%d: %s %s", path, current.line, current.verb, current.text)
		}
	}()
	for _, current = range c.steps {
		steps[current.verb](w, current.text)
	}
}
