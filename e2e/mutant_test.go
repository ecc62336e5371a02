package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/internal/daemontest"
)

// mutation replaces some source in a file. In the replacement, RIGHT is that source, and KEPT is false while the mutation is on.
type mutation struct{ name, file, right, wrong string }

// mutationVariable names the mutation that is on. One binary has them all, since each build takes half a minute.
const mutationVariable = "MUTATION"

var mutantOverlay = sync.OnceValues(func() (string, error) {
	const switchSource = `; import "os"; var mutation = os.Getenv("` + mutationVariable + `")`
	sources := map[string]string{
		"invalidator/core/mutation.go": "package core" + switchSource,
		"strategies/mutation.go":       `package strategies; import "context"` + switchSource + caughtUpLink,
	}
	mutations := []mutation{earlyCheckpoint, wrongActions}
	for _, s := range nearSafeguards {
		mutations = append(mutations, mutation{s.name, "strategies/" + s.file, s.right, s.wrong})
	}
	for _, m := range mutations {
		if sources[m.file] == "" {
			source, err := os.ReadFile(filepath.Join("..", m.file))
			if err != nil {
				return "", err
			}
			sources[m.file] = string(source)
		}
		if strings.Count(sources[m.file], m.right) != 1 {
			return "", fmt.Errorf("%s has changed, so the mutation %q must too", m.file, m.name)
		}
		wrong := strings.NewReplacer("KEPT", fmt.Sprintf("(mutation != %q)", m.name), "RIGHT", m.right).Replace(m.wrong)
		sources[m.file] = strings.Replace(sources[m.file], m.right, wrong, 1)
	}
	return writeOverlay(stock.dir, sources)
})

// writeOverlay returns the path of a file for the -overlay flag. The sources are by their path in the module.
func writeOverlay(dir string, sources map[string]string) (string, error) {
	replace := map[string]string{}
	for file, source := range sources {
		replacement := filepath.Join(dir, strings.ReplaceAll(file, "/", "-"))
		if err := os.WriteFile(replacement, []byte(source), 0o600); err != nil {
			return "", err
		}
		replace[filepath.Join("..", file)] = replacement
	}
	overlay, err := json.Marshal(map[string]any{"Replace": replace})
	if err != nil {
		return "", err
	}
	path := filepath.Join(dir, "overlay.json")
	return path, os.WriteFile(path, overlay, 0o600)
}

func buildMutant(t *testing.T) string {
	overlay, err := mutantOverlay()
	require.NoError(t, err)
	return daemontest.Build(t, "-overlay", overlay)
}
