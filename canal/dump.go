package canal

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync/atomic"

	"github.com/go-mysql-org/go-mysql/client"
	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"
)

// dump is the connection on which the server sends its binlog.
type dump struct {
	syncer   *replication.BinlogSyncer
	streamer *replication.BinlogStreamer
	// hangUp closes the socket, which ends a read at once.
	hangUp context.CancelFunc
}

func (c *conn) newDump(ctx context.Context, serverID uint32, handler replication.EventHandler) *dump {
	ctx, hangUp := context.WithCancel(ctx)
	config := c.source.config
	var dialed atomic.Bool
	return &dump{hangUp: hangUp, syncer: replication.NewBinlogSyncer(replication.BinlogSyncerConfig{
		ServerID: serverID, Flavor: c.flavor(), Host: config.Addr, User: config.User, Password: config.Password,
		TLSConfig: c.source.dumpTLS(), Localhost: "cachecanal", Logger: slog.New(slog.DiscardHandler),
		HeartbeatPeriod: heartbeatPeriod, ReadTimeout: silenceLimit, VerifyChecksum: true,
		// Its own reconnection can resume in the middle of a transaction.
		DisableRetrySync: true,
		// The events are decoded here, and only as far as the watches need.
		RawModeEnabled: true, DiscardGTIDSet: true, SynchronousEventHandler: handler, EventCacheCount: 1,
		Dialer: func(_ context.Context, _, address string) (net.Conn, error) {
			// Close dials again to KILL the old connection's id, which after a failover may be a stranger's.
			if dialed.Swap(true) {
				return nil, net.ErrClosed
			}
			socket, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, c.source.network(), address)
			if err == nil {
				context.AfterFunc(ctx, func() { _ = socket.Close() })
			}
			return socket, err
		},
		Option: func(second *client.Conn) error {
			result, err := second.Execute(identityQuery(c.mariaDB))
			if err != nil {
				return err
			}
			if identity, _ := result.GetString(0, 0); identity != c.identity {
				return fmt.Errorf("%s leads to two servers, %s and %s", config.Addr, c.identity, identity)
			}
			return nil
		},
	})}
}

// dumpTLS names the host, which the SQL driver does for itself.
func (s *Source) dumpTLS() *tls.Config {
	config := s.config.TLS.Clone()
	if config != nil && config.ServerName == "" {
		config.ServerName, _, _ = net.SplitHostPort(s.config.Addr)
	}
	return config
}

func (c *conn) flavor() string {
	if c.mariaDB {
		return mysql.MariaDBFlavor
	}
	return mysql.MySQLFlavor
}

func (s *session) startDump(ctx context.Context, r *reader) (*dump, error) {
	d, from := s.conn.newDump(ctx, s.options.ServerID, r), s.queue.state.Position
	var err error
	if r.byGTID {
		s.source.log.Info("another server is behind the address; resuming by GTID", "was", from.Server, "now", s.conn.identity)
		var set mysql.GTIDSet
		if set, err = mysql.ParseGTIDSet(s.conn.flavor(), from.GTIDs); err == nil {
			close(r.inPlace)
			d.streamer, err = d.syncer.StartSyncGTID(set)
		}
	} else {
		d.streamer, err = d.syncer.StartSync(mysql.Position{Name: from.File, Pos: from.Anchor})
	}
	if err != nil {
		d.close()
		return nil, err
	}
	return d, nil
}

// wait returns what ended the dump, and closes it. The reader's context must end once ctx does.
func (d *dump) wait(ctx context.Context, r *reader) error {
	_, err := d.streamer.GetEvent(ctx)
	d.close()
	if r.failure != nil && !errors.Is(r.failure, context.Canceled) {
		return r.failure
	}
	return err
}

func (d *dump) close() {
	d.hangUp()
	d.syncer.Close()
}
