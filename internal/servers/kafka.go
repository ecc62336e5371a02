package servers

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
)

// Kafka is a one-node kfake broker inside this process. It keeps its topics and offsets across Kill and Start.
type Kafka struct {
	*kfake.Cluster
	Addr string

	// Link is set for a broker from StartKafkaBehindLink. Addr is then the link's.
	Link *Link

	options []kfake.Opt
}

// StartKafka starts a broker with its data in a new folder under parent.
func StartKafka(parent string, options ...kfake.Opt) (*Kafka, error) {
	addr := FreeAddr()
	return startKafka(parent, addr, addr, options)
}

// StartKafkaBehindLink starts a broker that advertises a link's address, so that no client goes round the link.
// The caller closes the link.
func StartKafkaBehindLink(parent string) (*Kafka, error) {
	behind := FreeAddr()
	link, err := StartLink(behind)
	if err != nil {
		return nil, err
	}
	k, err := startKafka(parent, behind, link.Addr, nil)
	if err != nil {
		link.Close()
		return nil, err
	}
	k.Link = link
	return k, nil
}

func startKafka(parent, addr, advertised string, options []kfake.Opt) (*Kafka, error) {
	dir, err := os.MkdirTemp(parent, "kafka")
	if err != nil {
		return nil, err
	}
	listen := func(network, wanted string) (net.Listener, error) {
		if Port(wanted) != Port(addr) { // A node that a test has added.
			return net.Listen(network, wanted)
		}
		listener, err := net.Listen(network, addr)
		return brokerListener{listener, net.TCPAddrFromAddrPort(netip.MustParseAddrPort(advertised))}, err
	}
	port, _ := strconv.Atoi(Port(addr))
	k := &Kafka{Addr: advertised, options: append([]kfake.Opt{kfake.Ports(port), kfake.DataDir(dir), kfake.ListenFn(listen)}, options...)}
	return k, k.Start()
}

// Start starts the broker again after Kill.
func (k *Kafka) Start() (err error) {
	k.Cluster, err = kfake.NewCluster(k.options...)
	return err
}

// Kill stops the broker, if it is running.
func (k *Kafka) Kill() {
	if k.Cluster != nil {
		k.Close()
		k.Cluster = nil
	}
}

type brokerListener struct {
	net.Listener
	advertised net.Addr
}

func (l brokerListener) Addr() net.Addr { return l.advertised }

func (l brokerListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return lingeringConn{conn}, err
}

// lingeringConn hides a client's going from kfake for longer than a rebalance takes. If kfake cannot answer a
// JoinGroup, it never starts that member's session timer, and the dead member keeps its partitions for good.
type lingeringConn struct{ net.Conn }

func (c lingeringConn) Read(buffer []byte) (int, error) {
	n, err := c.Conn.Read(buffer)
	if err != nil && !errors.Is(err, net.ErrClosed) {
		time.Sleep(30 * time.Second)
	}
	return n, err
}

func (c lingeringConn) Write(data []byte) (int, error) {
	_, _ = c.Conn.Write(data)
	return len(data), nil
}
