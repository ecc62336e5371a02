package canal

import (
	"context"
	"net"
	"slices"
	"strings"
)

// Family returns names for the server, the sources that it is set to replicate from, and its cluster, in order. The
// lists of two servers share a name if they are the same server, a source and its replica, replicas of one source, or
// nodes of one cluster. What a server once replicated does not count, so clones of one backup share none.
//
// A MariaDB replica knows its source only by address, so it must use one that resolves as mysql.addr does for that
// source. It is an error if the server will not say what it replicates from, or is cut off from its Galera cluster.
func (s *Source) Family(ctx context.Context) ([]string, error) {
	c, err := s.connect(ctx)
	if err != nil {
		return nil, err
	}
	defer c.close()
	names, err := c.family(ctx)
	slices.Sort(names)
	return slices.Compact(names), err
}

func (c *conn) family(ctx context.Context) ([]string, error) {
	found, err := c.sources(ctx, false)
	if err != nil {
		return nil, err
	} else if found.hidden() {
		return nil, c.missingGrant("SLAVE MONITOR ON *.*", "see what "+c.source.Addr()+" replicates from")
	}
	names := []string{"server " + string(c.identity)}
	if c.group != "" {
		names = append(names, "group "+c.group)
	}
	if c.galera != "" {
		nodes, err := c.galeraNames(ctx)
		if err != nil {
			return nil, err
		}
		names = append(names, nodes...)
	}
	if c.mariaDB {
		addresses, err := c.addressNames(ctx, found.channels)
		return append(names, addresses...), err
	}
	names = append(names, "uuid "+c.identity.uuid())
	for _, ch := range found.channels {
		if ch.sourceUUID != "" {
			names = append(names, "uuid "+ch.sourceUUID)
		}
	}
	return names, nil
}

// galeraNames has the nodes' addresses, since a cluster that was restored from another's backup keeps its UUID.
func (c *conn) galeraNames(ctx context.Context) (names []string, _ error) {
	status, err := c.pairs(ctx, "SHOW STATUS LIKE 'wsrep\\_incoming\\_addresses'")
	if err != nil {
		return nil, err
	}
	for addr := range strings.SplitSeq(status["wsrep_incoming_addresses"], ",") {
		names = append(names, "galera "+c.galera+" "+addr)
	}
	return names, c.checkMembership(ctx)
}

// addressNames names the server and its sources by where they listen.
func (c *conn) addressNames(ctx context.Context, channels []channel) ([]string, error) {
	// The end of a UUID is the network card's address.
	own, err := c.row(ctx, "SELECT CONCAT(@@hostname, '/', RIGHT(UUID(), 12)), @@port")
	if err != nil {
		return nil, err
	}
	onThisMachine := func(port string) string { return "address " + own[0] + ":" + port }
	names := []string{onThisMachine(own[1])}
	if host, port, err := net.SplitHostPort(c.source.Addr()); err == nil {
		remote, _ := resolve(ctx, host, port)
		names = append(names, remote...)
	}
	for _, ch := range channels {
		host, port, _ := net.SplitHostPort(ch.source)
		remote, loopback := resolve(ctx, host, port)
		if names = append(names, remote...); loopback {
			names = append(names, onThisMachine(port))
		}
	}
	return names, nil
}

// resolve leaves out loopback addresses, which are another machine's for each who uses them.
func resolve(ctx context.Context, host, port string) (names []string, loopback bool) {
	addresses, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", host) // A name may be known only where the server is.
	if len(addresses) == 0 {
		return []string{"address " + net.JoinHostPort(host, port)}, false
	}
	for _, ip := range addresses {
		if ip.IsLoopback() {
			loopback = true
		} else {
			names = append(names, "address "+net.JoinHostPort(ip.Unmap().String(), port))
		}
	}
	return names, loopback
}
