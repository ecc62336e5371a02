package lock_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"runtime/pprof"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/internal/servers"
	"github.com/cachecanal/cachecanal/internal/servertest"
	"github.com/cachecanal/cachecanal/strategies/lock"
)

const childVariable = "CACHECANAL_LOCK_TEST_CHILD"

// TestMain doubles as the child processes, and fails the run if any test left a lock's goroutine behind.
func TestMain(m *testing.M) {
	logging.Disable()
	if text := os.Getenv(childVariable); text != "" {
		var j job
		if err := errors.Join(json.Unmarshal([]byte(text), &j), j.run()); err != nil {
			fmt.Println(err)
			os.Exit(1)
		}
		return
	}
	status := m.Run()
	if status == 0 {
		if err := servers.Until(servertest.Patience, noGoroutinesLeft); err != nil {
			fmt.Println(err)
			status = 1
		}
	}
	os.Exit(status)
}

func noGoroutinesLeft() error {
	var dump bytes.Buffer
	if err := pprof.Lookup("goroutine").WriteTo(&dump, 1); err != nil {
		return err
	}
	for stack := range strings.SplitSeq(dump.String(), "\n\n") {
		for _, suspect := range []string{"strategies/lock", "go-zookeeper", "redsync", "pubsub.go"} {
			if strings.Contains(stack, suspect) && !strings.Contains(stack, "TestMain") {
				return errors.New("a goroutine is left:\n" + stack)
			}
		}
	}
	return nil
}

// job is what a child process does: it holds a lock until it is continued, or with a Journal, takes it Rounds times.
type job struct {
	Backend backend
	Name    string
	TTL     time.Duration
	Journal string
	Rounds  int
}

func (j job) start(t *testing.T) *servers.Process {
	text, err := json.Marshal(j)
	require.NoError(t, err)
	program, err := os.Executable()
	require.NoError(t, err)
	child := &servers.Process{
		Command: []string{program},
		Env:     []string{childVariable + "=" + string(text), "GORACE=atexit_sleep_ms=0"},
		LogPath: filepath.Join(t.TempDir(), "log"),
	}
	require.NoError(t, child.Start())
	t.Cleanup(child.Kill)
	servertest.Eventually(t, func() error {
		if !strings.Contains(child.Output(), "ready") {
			return errors.New("the child is not ready: " + child.Output())
		}
		return nil
	})
	return child
}

func (j *job) run() error {
	ctx := context.Background()
	continued := make(chan os.Signal, 1)
	signal.Notify(continued, syscall.SIGCONT)
	c, err := j.Backend.open(j.TTL, nil)
	if err != nil {
		return err
	}
	defer c.close()
	if j.Journal != "" {
		fmt.Println("ready")
		return j.contend(ctx, c)
	}
	held, err := c.Lock(ctx, j.Name)
	if err != nil {
		return err
	}
	token, _ := held.Token()
	fmt.Println("ready", token)
	<-continued
	fmt.Println("lost:", isLost(held), "ErrLost:", errors.Is(held.Unlock(ctx), lock.ErrLost))
	return nil
}

// contend appends a line on entering and on leaving. Lines of two holders interleave if they ever overlap.
func (j *job) contend(ctx context.Context, locker lock.Locker) error {
	journal, err := os.OpenFile(j.Journal, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	defer journal.Close()
	for range j.Rounds {
		held, err := locker.Lock(ctx, j.Name)
		if err != nil {
			return err
		}
		token, _ := held.Token()
		fmt.Fprintln(journal, "enter", os.Getpid(), token)
		time.Sleep(time.Millisecond) // Room for an intruder.
		fmt.Fprintln(journal, "leave", os.Getpid(), token)
		if err := held.Unlock(ctx); err != nil {
			return err
		}
	}
	return nil
}
