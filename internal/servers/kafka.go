package servers

import (
	"os"
	"strconv"

	"github.com/twmb/franz-go/pkg/kfake"
)

// Kafka is a one-node kfake broker inside this process. It keeps its topics and offsets across Kill and Start.
type Kafka struct {
	*kfake.Cluster
	Addr string

	options []kfake.Opt
}

// StartKafka starts a broker with its data in a new folder under parent.
func StartKafka(parent string, options ...kfake.Opt) (*Kafka, error) {
	dir, err := os.MkdirTemp(parent, "kafka")
	if err != nil {
		return nil, err
	}
	k := &Kafka{Addr: FreeAddr()}
	port, _ := strconv.Atoi(Port(k.Addr))
	k.options = append([]kfake.Opt{kfake.Ports(port), kfake.DataDir(dir)}, options...)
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
