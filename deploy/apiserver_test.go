//go:build dist

package deploy_test

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/cachecanal/cachecanal/internal/servers"
	"github.com/cachecanal/cachecanal/internal/servertest"
)

// startAPIServer returns a function that applies one object, and fails on any warning.
func startAPIServer(t *testing.T) (apply func(path, object string) error) {
	s := newShell(t, program(t, "etcd"), program(t, "kube-apiserver"))
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	require.NoError(t, err)
	token, store, peer, addr := rand.Text(), "http://"+servers.FreeAddr(), "http://"+servers.FreeAddr(), servers.FreeAddr()
	write(t, filepath.Join(s.dir, "key"), string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})))
	write(t, filepath.Join(s.dir, "tokens"), token+",admin,admin,system:masters\n")
	s.start(fmt.Sprintf("etcd --listen-client-urls %s --advertise-client-urls %[1]s --listen-peer-urls %s "+
		"--initial-advertise-peer-urls %[2]s --initial-cluster default=%[2]s", store, peer))
	s.start(fmt.Sprintf("kube-apiserver --etcd-servers %s --bind-address %s --advertise-address %[2]s --secure-port %s --cert-dir . "+
		"--endpoint-reconciler-type none --token-auth-file tokens --service-account-issuer test --service-account-key-file key "+
		"--service-account-signing-key-file key --service-cluster-ip-range 10.0.0.0/24", store, servers.Host, servers.Port(addr)))
	return func(path, object string) error {
		certificate, err := os.ReadFile(filepath.Join(s.dir, "apiserver.crt"))
		if err != nil {
			return err
		}
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM(certificate)
		url := "https://" + addr + path + "?fieldManager=test&fieldValidation=Strict"
		request, err := http.NewRequestWithContext(t.Context(), http.MethodPatch, url, strings.NewReader(object))
		require.NoError(t, err)
		request.Header = http.Header{"Authorization": {"Bearer " + token}, "Content-Type": {"application/apply-patch+yaml"}}
		response, err := (&http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true}).RoundTrip(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		if warning := response.Header.Get("Warning"); response.StatusCode >= http.StatusMultipleChoices || warning != "" {
			return fmt.Errorf("%s %s %.500s", response.Status, warning, body)
		}
		return err
	}
}

func TestDistKubernetes(t *testing.T) {
	apply := startAPIServer(t)
	servertest.Eventually(t, func() error {
		return apply("/api/v1/namespaces/shop",
			"{apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {pod-security.kubernetes.io/warn: restricted}}}")
	})
	objects := strings.Split(tool(t, "kustomize", "build kubernetes"), "\n---\n")
	assert.Len(t, objects, 5)
	for _, object := range objects {
		var head struct {
			Version  string `yaml:"apiVersion"`
			Kind     string
			Metadata struct{ Name string }
		}
		require.NoError(t, yaml.Unmarshal([]byte(object), &head))
		group, plural := "/apis/"+head.Version, strings.Replace(strings.ToLower(head.Kind)+"s", "ys", "ies", 1)
		if head.Version == "v1" {
			group = "/api/v1"
		}
		path := group + "/namespaces/shop/" + plural + "/" + head.Metadata.Name
		assert.NoError(t, apply(path, object), head.Kind)
		if head.Kind == "StatefulSet" {
			assert.ErrorContains(t, apply(path, strings.Replace(object, "runAsNonRoot: true", "runAsNonRoot: false", 1)), "PodSecurity")
		}
	}
}
