package e2e

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/cachecanal/cachecanal/internal/daemontest"
	"github.com/cachecanal/cachecanal/internal/servers"
	"github.com/cachecanal/cachecanal/internal/servertest"
)

func TestTLSToAllThreeServers(t *testing.T) {
	eachFlavor(t, func(t *testing.T, flavor servers.Flavor) {
		c := servertest.Certificate(t)
		w := newWorld(t, flavor, "--ssl-ca="+c.CertFile, "--ssl-cert="+c.CertFile, "--ssl-key="+c.KeyFile)
		w.createUsers(2)
		w.sql("ALTER USER cachecanal@localhost, cachecanal@'127.0.0.1' REQUIRE X509")
		secure := servers.FreeAddr()
		w.cache = servertest.Redis(t, "--tls-port", servers.Port(secure),
			"--tls-ca-cert-file", c.CertFile, "--tls-cert-file", c.CertFile, "--tls-key-file", c.KeyFile).Client
		w.links["redis"].Redirect(secure)
		w.daemon.Set("kafka.brokers", servertest.Kafka(t, kfake.TLS(c.Config)).Addr)
		useTLS := func(settings any) {
			for _, server := range []string{"mysql", "redis", "kafka"} {
				w.daemon.Set(server+".tls", settings)
			}
		}
		refused := func(fixes ...string) {
			t.Helper()
			result := w.daemon.Run("check")
			require.Equal(t, 1, result.Status, result.Output())
			for _, fix := range fixes {
				require.Regexp(t, "fix: .*"+fix, result.Stdout)
			}
		}
		refused("mysql.tls", "redis.tls", "kafka.tls")
		settings := map[string]any{"ca_file": c.CertFile, "cert_file": c.CertFile, "key_file": c.KeyFile}
		for field, wrong := range map[string]string{"ca_file": servertest.Certificate(t).CertFile, "server_name": "other.invalid"} {
			changed := maps.Clone(settings)
			changed[field] = wrong
			useTLS(changed)
			refused("mysql.tls."+field, "redis.tls."+field, "kafka.tls."+field)
		}

		useTLS(settings)
		w.daemon.Start()
		w.stays("user:2")
		w.goes("user:1")
		w.links["redis"].Cut()
		w.change("id=1")
		servertest.Eventually(t, func() error { return expectOutput(w.daemon.Run("retry", "status"), "1 job waiting") })
		w.links["redis"].Mend()
		w.expect()
	})
}

func expectOutput(result daemontest.Result, text string) error {
	if !strings.Contains(result.Output(), text) {
		return fmt.Errorf("%q is not in: %s", text, result.Output())
	}
	return nil
}

func TestSASLToKafka(t *testing.T) {
	for _, mechanism := range []string{"PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"} {
		t.Run(mechanism, func(t *testing.T) {
			w := usersWorld(t, 2)
			w.daemon.Set("kafka.brokers", servertest.Kafka(t, kfake.EnableSASL(), kfake.Superuser(mechanism, servers.User, servers.Password)).Addr)
			for _, sasl := range []any{nil, map[string]any{"mechanism": mechanism, "username": servers.User, "password": "wrong"}} {
				w.daemon.Set("kafka.sasl", sasl)
				result := w.daemon.Run("check")
				require.Equal(t, 1, result.Status)
				require.Regexp(t, "fix: .*kafka.sasl", result.Stdout)
			}
			w.daemon.Set("kafka.sasl.password", servers.Password)
			w.daemon.Start()
			w.stays("user:2")
			w.queueAChange()
			w.links["redis"].Mend()
			w.expect()
		})
	}
}
