package zklock

import (
	"context"
	"errors"
	"fmt"
	"math"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/cachecanal/cachecanal/strategies/lock"
)

// ticket is one contender's place in a lock's queue. Its steps can be repeated after a lost reply.
type ticket struct {
	locker *Locker
	queue  string // the parent node
	prefix string // unique, so that the node can be found when its name never arrived

	node   string    // the node's name, once it is known
	unsure bool      // a create was sent and no reply came
	asked  time.Time // when the last create was sent
	token  uint64
}

func (t *ticket) path() string { return t.queue + "/" + t.node }

// advance joins the queue if need be. It returns nil once the ticket is first, and otherwise a watch on the ticket
// before it, or lock.ErrHeld if it is not to wait.
func (t *ticket) advance(wait bool) (<-chan zk.Event, error) {
	for {
		if err := t.join(); err != nil {
			return nil, err
		}
		before, err := t.predecessor()
		if err == nil && before == "" {
			var stat *zk.Stat
			if stat, err = t.stat(); err == nil {
				// Sequence numbers start again with each new parent. Transaction ids never do.
				t.token = uint64(stat.Czxid)
				return nil, nil
			}
		}
		switch {
		case errors.Is(err, zk.ErrNoNode): // The node went with an expired session.
			t.node = ""
			continue
		case err != nil:
			return nil, err
		case !wait:
			return nil, lock.ErrHeld
		}
		// ExistsW would leave a watch behind for good on a node that has already gone.
		if _, _, moved, err := t.locker.conn.GetW(t.queue + "/" + before); !errors.Is(err, zk.ErrNoNode) {
			return moved, err
		}
	}
}

func (t *ticket) join() error {
	if err := t.find(); err != nil {
		return err
	}
	conn, acl := t.locker.conn, t.locker.acl
	for t.node == "" {
		t.asked = time.Now()
		created, err := conn.Create(t.queue+"/"+t.prefix, nil, zk.FlagEphemeralSequential, acl)
		if err == nil {
			t.node = path.Base(created)
			break
		}
		if !errors.Is(err, zk.ErrNoNode) {
			t.unsure = true
			return err
		}
		// The server removes a container once it is empty, so old names do not pile up.
		if _, err = conn.CreateContainer(t.queue, nil, zk.FlagContainer, acl); errors.Is(err, zk.ErrNoNode) {
			err = t.locker.createRoot()
		}
		if err != nil && !errors.Is(err, zk.ErrNodeExists) {
			return err
		}
	}
	return nil
}

// find settles whether a create that got no reply took effect.
func (t *ticket) find() error {
	if !t.unsure {
		return nil
	}
	// This may be another server, and one that is behind.
	if _, err := t.locker.conn.Sync(t.queue); err != nil {
		return err
	}
	nodes, _, err := t.locker.conn.Children(t.queue)
	if err != nil && !errors.Is(err, zk.ErrNoNode) {
		return err
	}
	for _, node := range nodes {
		if strings.HasPrefix(node, t.prefix) {
			t.node = node
		}
	}
	t.unsure = false
	return nil
}

// predecessor returns the node just before ours, or "" if ours is first, or zk.ErrNoNode if ours is gone.
func (t *ticket) predecessor() (string, error) {
	ours := sequence(t.node)
	if ours < 0 {
		return "", fmt.Errorf("%s has run out of sequence numbers: they start again once it is left empty", t.queue)
	}
	nodes, _, err := t.locker.conn.Children(t.queue)
	if err != nil {
		return "", err
	}
	before, present := "", false
	for _, node := range nodes {
		present = present || node == t.node
		if number := sequence(node); number < ours && number > sequence(before) {
			before = node
		}
	}
	if !present {
		return "", zk.ErrNoNode
	}
	return before, nil
}

// sequence returns a node's number, or a negative one if it has none or the server's 32-bit counter has run out.
func sequence(node string) int64 {
	_, digits, _ := strings.Cut(node, "_")
	number, err := strconv.ParseInt(digits, 10, 32)
	if err != nil || number == math.MaxInt32 {
		return -1
	}
	return number
}

func (t *ticket) stat() (*zk.Stat, error) {
	exists, stat, err := t.locker.conn.Exists(t.path())
	if err == nil && !exists {
		err = zk.ErrNoNode
	}
	return stat, err
}

// confirm asks the quorum whether the node exists. A follower that is cut off from it would still answer a read.
func (t *ticket) confirm() error {
	_, err := t.locker.conn.Multi(&zk.CheckVersionRequest{Path: t.path(), Version: -1})
	return err
}

// leave removes the node, and waits a while for that. The attempts have no limit but Close, since the session can
// outlast any outage and the node would block everyone.
func (t *ticket) leave(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, t.locker.SessionTimeout())
	defer cancel()
	return within(ctx, func() error { return t.locker.retry(t.locker.open, 0, t.remove) })
}

func (t *ticket) remove() error {
	if err := t.find(); err != nil || t.node == "" {
		return err
	}
	if err := t.locker.conn.Delete(t.path(), -1); !errors.Is(err, zk.ErrNoNode) {
		return err
	}
	return nil
}
