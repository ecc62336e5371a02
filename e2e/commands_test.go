package e2e

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/segmentio/kafka-go"
	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/internal/daemontest"
	"github.com/cachecanal/cachecanal/internal/servers"
	"github.com/cachecanal/cachecanal/internal/servertest"
)

// bare runs the binary in an empty folder.
func bare(t *testing.T, arguments ...string) (status int, output string) {
	command := exec.CommandContext(t.Context(), daemontest.Build(t), arguments...)
	command.Dir = t.TempDir()
	text, err := command.CombinedOutput()
	require.NotNil(t, command.ProcessState, err)
	return command.ProcessState.ExitCode(), string(text)
}

func TestExitStatuses(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		line   string
		status int
		output string
	}{
		{"--help", 0, "Exit status"},
		{"version", 0, "cachecanal"},
		{"rnu", 2, "Did you mean"},
		{"run --form-now", 2, "unknown flag"},
		{"run now", 2, "--help"},
		{"retry statsu", 2, "--help"},
		{"run --log-level loud", 2, "fix: use debug"},
		{"run", 2, "there is no configuration file cachecanal.yaml"},
		{"check -c other.yaml", 2, "there is no configuration file other.yaml"},
		{"retry status", 2, "there is no configuration file"},
	} {
		status, output := bare(t, strings.Fields(c.line)...)
		require.Equal(t, c.status, status, "%s: %s", c.line, output)
		require.Contains(t, output, c.output, c.line)
	}
}

func TestCompletionAndHelp(t *testing.T) {
	t.Parallel()
	offers := func(words ...string) (offered []string) {
		_, output := bare(t, append([]string{"__completeNoDesc"}, words...)...)
		output, _, _ = strings.Cut(output, ":")
		return strings.Fields(output)
	}
	require.Subset(t, offers(""), []string{"run", "check", "retry", "sweep", "version"})
	require.Equal(t, []string{"replay", "status"}, offers("retry", ""))
	require.Equal(t, []string{"--from-now"}, offers("run", "--fr"))
	require.Equal(t, []string{"text", "json"}, offers("run", "--log-format", ""))
	for _, shell := range []string{"zsh", "fish", "bash"} {
		status, script := bare(t, "completion", shell)
		require.Zero(t, status)
		require.Contains(t, script, "__cachecanal")
	}
	for _, command := range []string{"run", "check", "retry", "retry status", "retry replay", "sweep"} {
		_, help := bare(t, append(strings.Fields(command), "--help")...)
		require.Contains(t, help, "Examples:\n  cachecanal "+command)
	}
}

func TestRetryNeedsKafka(t *testing.T) {
	t.Parallel()
	daemon := daemontest.New(t, servers.FreeAddr(), servers.FreeAddr())
	result := daemon.Run("retry", "status")
	require.Equal(t, 2, result.Status)
	require.Contains(t, result.Stderr, "fix: set kafka.brokers")
}

func TestADeadLetterIsSweptForAndCanBeDiscarded(t *testing.T) {
	w := usersWorld(t, 2, "kafka")
	run := func(status int, output string, words ...string) {
		t.Helper()
		result := w.daemon.Run(words...)
		require.Equal(t, status, result.Status, result.Output())
		require.Contains(t, result.Output(), output)
	}
	run(0, "The topics do not exist yet", "retry", "status")
	w.daemon.Start()
	w.marked(w.shards[0])
	w.goes("user:1", "user:2")
	w.stays("user:session:abc")
	writer := &kafka.Writer{
		Addr: kafka.TCP(w.kafka.Addr), Topic: "cachecanal.default.retry", RequiredAcks: kafka.RequireAll, BatchSize: 1, MaxAttempts: 1,
	}
	defer writer.Close()
	servertest.Eventually(t, func() error { return writer.WriteMessages(t.Context(), kafka.Message{Value: []byte("junk")}) })
	w.expect()
	w.drained()

	run(0, "0 jobs waiting\ncachecanal.default.dead: 1 dead letter\n", "retry", "status")
	run(1, "Kept 1 dead letter: the message is not a cachecanal job", "retry", "replay")
	run(0, "Discarded 1 dead letter", "retry", "replay", "--discard")
	run(0, `"jobs":0,"dead_letters":0`, "retry", "status", "--json")
	w.down("kafka")
	run(1, "unavailable", "retry", "status")
}
