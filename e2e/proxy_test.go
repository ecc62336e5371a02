package e2e

import (
	"bufio"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"net"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/internal/servers"
)

// proxy makes some servers look like one, as a serverless endpoint does. The first answers commands that have no key.
type proxy struct {
	addr   string
	t      *testing.T
	shards []*servers.Redis
	// runID, unless empty, replaces each part of the identity.
	runID string
	// intercept is called before each command. If it returns true the command still runs, and its reply is lost.
	intercept atomic.Pointer[func(command []string) (loseReply bool)]
}

func startProxy(t *testing.T, runID string, shards ...*servers.Redis) *proxy {
	listener, err := net.Listen("tcp", servers.FreeAddr())
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	p := &proxy{addr: listener.Addr().String(), t: t, shards: shards, runID: runID}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go p.serve(conn)
		}
	}()
	return p
}

func (p *proxy) client() *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: p.addr})
	p.t.Cleanup(func() { _ = client.Close() })
	return client
}

func (p *proxy) serve(conn net.Conn) {
	defer conn.Close()
	in := bufio.NewReader(conn)
	for command, err := readCommand(in); err == nil; command, err = readCommand(in) {
		intercept := p.intercept.Load()
		loseReply := intercept != nil && (*intercept)(command)
		reply, err := p.run(command)
		switch {
		case loseReply, err != nil && !errors.As(err, new(redis.Error)):
			return
		case err != nil && !errors.Is(err, redis.Nil):
			reply = err
		}
		_, _ = conn.Write(appendReply(nil, reply))
	}
}

var identityLine = regexp.MustCompile(`(?m)^(run_id|master_replid):\w+`)

func (p *proxy) run(command []string) (any, error) {
	ctx := p.t.Context()
	shard := p.shards[0]
	switch name := strings.ToLower(command[0]); {
	case name == "hello", name == "client", name == "multi":
		return errors.New("NOPERM not through this proxy"), nil
	case name == "info" && p.runID != "":
		info, err := shard.Client.Info(ctx, command[1:]...).Result()
		return identityLine.ReplaceAllString(info, "$1:"+p.runID), err
	case name == "scan":
		var keys []any
		for _, shard := range p.shards {
			found, err := shard.Client.Do(ctx, "keys", command[3]).Slice()
			if keys = append(keys, found...); err != nil {
				return nil, err
			}
		}
		return []any{"0", keys}, nil
	case name == "unlink":
		for _, key := range command[1:] {
			if err := p.shardOf(key).Client.Unlink(ctx, key).Err(); err != nil {
				return nil, err
			}
		}
		return int64(0), nil
	case name == "acl":
	case strings.HasPrefix(name, "eval"):
		shard = p.shardOf(command[3])
	case name != "info" && len(command) > 1:
		shard = p.shardOf(command[1])
	}
	args := make([]any, len(command))
	for i, word := range command {
		args[i] = word
	}
	return shard.Client.Do(ctx, args...).Result()
}

func (p *proxy) shardOf(key string) *servers.Redis {
	_, rest, _ := strings.Cut(key, "{")
	if tag, _, closed := strings.Cut(rest, "}"); closed {
		key = tag
	}
	return p.shards[crc32.ChecksumIEEE([]byte(key))%uint32(len(p.shards))]
}

// once calls do before the next command that has these words, and returns a channel that is then closed.
func (p *proxy) once(do func() (loseReply bool), words ...string) <-chan struct{} {
	done := make(chan struct{})
	var intercept func([]string) bool
	intercept = func(command []string) bool {
		if !slices.Equal(command[:min(len(words), len(command))], words) || !p.intercept.CompareAndSwap(&intercept, nil) {
			return false
		}
		defer close(done)
		return do()
	}
	p.intercept.Store(&intercept)
	return done
}

func readCommand(in *bufio.Reader) (command []string, err error) {
	var count, size int
	_, err = fmt.Fscanf(in, "*%d\r\n", &count)
	for err == nil && len(command) < count {
		if _, err = fmt.Fscanf(in, "$%d\r\n", &size); err == nil {
			word := make([]byte, size+len("\r\n"))
			_, err = io.ReadFull(in, word)
			command = append(command, string(word[:size]))
		}
	}
	return command, err
}

func appendReply(dst []byte, reply any) []byte {
	switch reply := reply.(type) {
	case error:
		return fmt.Appendf(dst, "-%s\r\n", reply)
	case int64:
		return fmt.Appendf(dst, ":%d\r\n", reply)
	case string:
		return fmt.Appendf(dst, "$%d\r\n%s\r\n", len(reply), reply)
	case map[any]any:
		var pairs []any
		for key, value := range reply {
			pairs = append(pairs, key, value)
		}
		return appendReply(dst, pairs)
	case []any:
		dst = fmt.Appendf(dst, "*%d\r\n", len(reply))
		for _, element := range reply {
			dst = appendReply(dst, element)
		}
		return dst
	}
	return append(dst, "$-1\r\n"...)
}
