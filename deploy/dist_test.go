//go:build dist

package deploy_test

import (
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/internal/servers"
	"github.com/cachecanal/cachecanal/internal/servertest"
)

const module = "github.com/cachecanal/cachecanal"

// outsideShell has $CHECKOUT, and works in a folder that is not in it.
func outsideShell(t *testing.T) *shell {
	checkout, err := filepath.Abs("..")
	require.NoError(t, err)
	s := newShell(t)
	s.env = append(s.env, "CHECKOUT="+checkout)
	return s
}

func useInstalled(t *testing.T, binary string) *shell {
	s, _ := followGettingStarted(t, binary, servers.MariaDB)
	assert.Regexp(t, `^cachecanal v\d+\.\d+\.\d+`, s.run("cachecanal version"))
	s.run("cachecanal sim --html sim.html && cachecanal report --html report.html")
	for _, page := range []string{"sim.html", "report.html"} {
		assert.Contains(t, read(t, filepath.Join(s.dir, page)), "<style")
	}
	return s
}

func TestDistChecksums(t *testing.T) {
	sums := outsideShell(t).run(`cd "$CHECKOUT/dist" && sha256sum -c SHA256SUMS`)
	for _, name := range []string{
		"linux_amd64.tar.gz", "linux_arm64.tar.gz", "darwin_amd64.tar.gz", "darwin_arm64.tar.gz", "amd64.deb", "arm64.deb",
	} {
		assert.Contains(t, sums, name+": OK")
	}
}

func TestDistPackage(t *testing.T) {
	s := outsideShell(t)
	listing := s.run(`dpkg-deb --vextract "$CHECKOUT"/dist/*_` + runtime.GOARCH + ".deb root")
	for _, path := range []string{
		"/usr/share/cachecanal/cachecanal.schema.json", "/lib/systemd/system/cachecanal.service", "/etc/cachecanal/state",
		"/usr/share/doc/cachecanal/operations.md",
	} {
		assert.Contains(t, listing, path)
	}
	assert.Equal(t, "600\n", s.run("stat -c %a root/etc/cachecanal/environment"))
	assert.Contains(t, s.run("go version -m root/usr/bin/cachecanal"), "CGO_ENABLED=0")
	useInstalled(t, filepath.Join(s.dir, "root/usr/bin/cachecanal"))
}

// TestDistGoInstall fetches the last commit with git. Every other module comes from this machine's cache, and the
// fetched one stays out of that.
func TestDistGoInstall(t *testing.T) {
	s := outsideShell(t)
	s.run(`git init -q --bare -b main origin && git -C "$CHECKOUT" push -q "$PWD/origin" HEAD:refs/heads/main`)
	s.env = append(s.env,
		"GOPROXY=file://"+strings.TrimSpace(s.run("go env GOMODCACHE"))+"/cache/download,"+strings.TrimSpace(s.run("go env GOPROXY")),
		"GOMODCACHE="+filepath.Join(s.dir, "modules"), "GOBIN="+filepath.Join(s.dir, "bin"), "GOPRIVATE="+module, "GOSUMDB=off",
		"GOFLAGS=-modcacherw -trimpath", "CGO_ENABLED=0", // As make dist has, so that its compiled packages are used again.
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://"+s.dir+"/origin.insteadOf", "GIT_CONFIG_VALUE_0=https://"+module,
		"GIT_ALLOW_PROTOCOL=file",
	)
	t.Run("the command", func(t *testing.T) {
		s.t = t
		s.run("go install " + module + "/cmd/cachecanal@latest")
		useInstalled(t, filepath.Join(s.dir, "bin/cachecanal"))
	})
	t.Run("the library", func(t *testing.T) {
		s.t = t
		database, cache := servertest.Database(t, servers.MariaDB), servertest.Redis(t)
		execute(t, database, "CREATE DATABASE scratch")
		s.env = append(s.env, "MYSQL_DSN="+database.RootDSN("scratch"), "REDIS_ADDR="+cache.Addr)
		output := s.run(`mkdir app && cd app && cp "$CHECKOUT/examples/quickstart/main.go" . && go mod init example.com/app
			go get ` + module + `@latest && go get . && go run . && go list -deps`)
		assert.Contains(t, output, `after the update: "Grace", <nil>`)
		assert.NotRegexp(t, `(?m)^github.com/(segmentio|go-mysql-org|twmb)/`, output, "the library must not bring in the daemon's clients")
	})
}
