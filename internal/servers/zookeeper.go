package servers

import (
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
)

// ZooKeeper is one ZooKeeper server. Its tick is short, so that sessions expire close to their timeout.
type ZooKeeper struct {
	Process
	Addr string
}

// StartZooKeeper starts a server in a new folder under parent, with the given extra lines in its zoo.cfg.
func StartZooKeeper(parent string, settings ...string) (*ZooKeeper, error) {
	z, err := newZooKeeper(parent, 1, settings)
	if err != nil {
		return nil, err
	}
	return z, z.Start()
}

// StartZooKeeperEnsemble starts three servers and waits until they have a leader.
func StartZooKeeperEnsemble(parent string) (ensemble []*ZooKeeper, err error) {
	settings := []string{"initLimit=120", "syncLimit=40"}
	for id := 1; id <= 3; id++ {
		settings = append(settings, fmt.Sprintf("server.%d=%s:%s", id, FreeAddr(), Port(FreeAddr())))
	}
	for id := 1; id <= 3; id++ {
		z, err := newZooKeeper(parent, id, settings)
		if err != nil {
			return nil, err
		}
		ensemble = append(ensemble, z)
	}
	var starting errgroup.Group
	for _, z := range ensemble {
		starting.Go(z.Start)
	}
	if err := starting.Wait(); err != nil {
		for _, z := range ensemble {
			z.Close()
		}
		return nil, err
	}
	return ensemble, nil
}

func newZooKeeper(parent string, id int, settings []string) (*ZooKeeper, error) {
	program, err := Program("ZKSERVER", "zkServer.sh")
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(parent, "zookeeper")
	if err != nil {
		return nil, err
	}
	z := &ZooKeeper{Addr: FreeAddr()}
	config := append([]string{
		"dataDir=" + dir, "clientPortAddress=" + Host, "clientPort=" + Port(z.Addr), "tickTime=250",
		"maxSessionTimeout=120000", "maxClientCnxns=0", "admin.enableServer=false", "4lw.commands.whitelist=*",
	}, settings...)
	configPath := filepath.Join(dir, "zoo.cfg")
	if err := os.WriteFile(configPath, []byte(strings.Join(config, "\n")+"\n"), 0o600); err != nil {
		return nil, err
	}
	z.Command = []string{program, "start-foreground", configPath}
	z.Env = []string{"JMXDISABLE=true", "SERVER_JVMFLAGS=-Xmx256m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 " +
		"-XX:-UsePerfData -Dznode.container.checkIntervalMs=1000"}
	z.LogPath = filepath.Join(dir, "log")
	return z, os.WriteFile(filepath.Join(dir, "myid"), fmt.Append(nil, id), 0o600)
}

// Start starts the server again after Kill, and waits until it serves requests.
func (z *ZooKeeper) Start() error {
	return z.startAndAwait(func() error {
		status, err := z.Ask("srvr")
		if err == nil && !strings.Contains(status, "Mode: ") {
			return fmt.Errorf("not serving yet: %s", status)
		}
		return err
	})
}

// Ask returns the answer to one of the server's four-letter commands.
func (z *ZooKeeper) Ask(command string) (string, error) {
	conn, err := net.DialTimeout("tcp", z.Addr, time.Second)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	// A server that is still starting can accept a connection and never answer it.
	if err := conn.SetDeadline(time.Now().Add(2 * time.Second)); err != nil {
		return "", err
	}
	if _, err := io.WriteString(conn, command); err != nil {
		return "", err
	}
	answer, err := io.ReadAll(conn)
	return string(answer), err
}

// Close kills the server.
func (z *ZooKeeper) Close() { z.Kill() }
