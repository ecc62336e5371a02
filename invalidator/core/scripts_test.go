package core_test

import (
	"flag"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/invalidator/core/script"
)

var rewrite = flag.Bool("rewrite", false, "write each script's output into its file")

// filesUnder returns the text of each file whose name ends so, by path.
func filesUnder(t *testing.T, dir, suffix string) map[string]string {
	files := map[string]string{}
	require.NoError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || !strings.HasSuffix(path, suffix) {
			return err
		}
		text, err := os.ReadFile(path)
		files[path] = string(text)
		return err
	}))
	require.NotEmpty(t, files)
	return files
}

func TestScripts(t *testing.T) {
	for path, want := range filesUnder(t, "testdata", ".txt") {
		t.Run(strings.TrimSuffix(strings.TrimPrefix(path, "testdata/"), ".txt"), func(t *testing.T) {
			got, err := script.Run(want)
			require.NoError(t, err, path)
			if *rewrite {
				require.NoError(t, os.WriteFile(path, []byte(got), 0o644))
				return
			}
			require.Regexp(t, `^# (?s:.*)\n  \S`, want, "%s must open with its story, and expect something", path)
			require.Equal(t, want, got, "if the new output of %s is right, run: go test ./invalidator/core -run TestScripts -rewrite", path)
		})
	}
}
