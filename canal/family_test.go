package canal

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAMariaDBAddressRelatesOnlyASourceAndItsReplicas(t *testing.T) {
	const private = "172.18.0.2:3306"
	server := func(machine string, id uint32, addr string, channels ...channel) []string {
		c := &conn{serverID: id, source: &Source{config: Config{Addr: addr}}}
		c.port = "3306"
		return hashNames(c.addressNames(t.Context(), machine, channels))
	}
	replica := func(machine string, sourceID uint32) []string {
		return server(machine, 9, "172.18.0.3:3306", channel{source: private, sourceID: sourceID})
	}
	primary := server("a", 1, private)
	for name, c := range map[string]struct {
		a, b    []string
		related bool
	}{
		"two primaries at one address":    {primary, server("b", 1, private), false},
		"its replica":                     {primary, replica("b", 1), true},
		"its replica, yet to connect":     {primary, replica("b", 0), true},
		"another server_id's replica":     {primary, replica("b", 2), false},
		"replicas of one source":          {replica("b", 1), replica("c", 1), true},
		"one of which is yet to connect":  {replica("b", 1), replica("c", 0), true},
		"replicas of two server_ids":      {replica("b", 1), replica("c", 2), false},
		"a replica by another's loopback": {primary, server("b", 9, "/s", channel{source: "127.0.0.1:3306", sourceID: 1}), false},
	} {
		assert.Equal(t, c.related, Related(c.a, c.b), name)
		assert.Equal(t, c.related, Related(c.b, c.a), name)
	}
}
