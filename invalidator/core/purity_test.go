package core_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheCoreHasNoGoroutineLockClockOrClient(t *testing.T) {
	const module = "github.com/cachecanal/cachecanal/"
	imports := []string{
		"cmp", "errors", "fmt", "iter", "log/slog", "maps", "math", "slices", "strconv", "strings", "time",
		module + "canal", module + "internal/text", module + "internal/times", module + "invalidator/rules", module + "invalidator/target",
	}
	// These packages also have clocks, output or clients, so only some of their names may be used.
	names := map[string]string{
		"time":  `^(Time|Duration|Hour|Minute|Second|Millisecond|Microsecond)$`,
		"slog":  `^Level`,
		"fmt":   `^(Errorf|Sprint)`,
		"canal": `^(Cause|Kind|Doubt$|State$|Position$|Progress$|Point$)`,
	}
	paths, err := filepath.Glob("*.go")
	require.NoError(t, err)
	require.Contains(t, paths, "core.go")
	files := token.NewFileSet()
	for _, path := range paths {
		if strings.HasSuffix(path, "_test.go") {
			continue
		}
		file, err := parser.ParseFile(files, path, nil, 0)
		require.NoError(t, err)
		for node := range ast.Preorder(file) {
			at := files.Position(node.Pos()).String()
			switch n := node.(type) {
			case *ast.ImportSpec:
				assert.Contains(t, imports, strings.Trim(n.Path.Value, `"`), at)
				assert.Nil(t, n.Name, at)
			case *ast.GoStmt, *ast.SelectStmt, *ast.ChanType:
				t.Errorf("%s: the core has no goroutine or channel", at)
			case *ast.SelectorExpr:
				if pkg, ok := n.X.(*ast.Ident); ok && names[pkg.Name] != "" {
					assert.Regexp(t, names[pkg.Name], n.Sel.Name, at)
				}
			}
		}
	}
}
