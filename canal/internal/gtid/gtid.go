// Package gtid keeps sets of the global transaction IDs of MySQL and MariaDB.
package gtid

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"
)

// ID names one transaction. MySQL uses Origin and Tag, and MariaDB Domain and Server.
type ID struct {
	Origin         [16]byte
	Tag            mysql.Tag
	Domain, Server uint32
	Number         uint64
}

// Set is the transactions that have been read.
type Set interface {
	Add(id ID)
	// With returns the set's text as if id had been added.
	With(id ID) string
	// Merge adds the set that a MySQL file starts with.
	Merge(previous string)
	// Forget is for a MySQL transaction with no ID, after which the set no longer says how far the log has been read.
	Forget()
	fmt.Stringer
}

// Parse reads a set as the server writes it.
func Parse(mariaDB bool, text string) (Set, error) {
	if mariaDB {
		return parseMariaGTIDs(text)
	}
	set, err := mysql.ParseMysqlGTIDSet(text)
	if err != nil {
		return nil, err
	}
	return &mysqlGTIDs{set: set.(*mysql.MysqlGTIDSet)}, nil
}

// mysqlGTIDs keeps the newest run of consecutive ids beside the set, since adding to the set sorts and allocates.
type mysqlGTIDs struct {
	set   *mysql.MysqlGTIDSet
	first uint64
	last  ID
}

func (s *mysqlGTIDs) Add(id ID) {
	next := s.last
	next.Number++
	if id != next || s.first == 0 {
		s.closeRun()
		s.first = id.Number
	}
	s.last = id
}

func (s *mysqlGTIDs) closeRun() {
	if s.first == 0 {
		return
	}
	s.set.AddGTIDWithTag(s.last.Origin, s.last.Tag, int64(s.first))
	byTag := (*s.set)[s.last.Origin]
	run := mysql.Interval{Start: int64(s.first), Stop: int64(s.last.Number) + 1}
	byTag[s.last.Tag] = append(byTag[s.last.Tag], run).Normalize()
	s.first = 0
}

func (s *mysqlGTIDs) Merge(previous string) {
	_ = s.set.Update(previous) // Without them, a failover reads more of the log again.
}

func (s *mysqlGTIDs) Forget() {
	clear(*s.set)
	s.first = 0
}

func (s *mysqlGTIDs) String() string {
	s.closeRun()
	return s.set.String()
}

func (s *mysqlGTIDs) With(id ID) string {
	s.closeRun()
	larger := mysqlGTIDs{set: s.set.Clone().(*mysql.MysqlGTIDSet)}
	larger.Add(id)
	return larger.String()
}

// mariaGTIDs is the last transaction of each replication domain.
type mariaGTIDs map[uint32]ID

func parseMariaGTIDs(text string) (mariaGTIDs, error) {
	set := mariaGTIDs{}
	for part := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' }) {
		id, err := mysql.ParseMariadbGTID(strings.TrimSpace(part))
		if err != nil {
			return nil, err
		}
		set.Add(ID{Domain: id.DomainID, Server: id.ServerID, Number: id.SequenceNumber})
	}
	return set, nil
}

func (s mariaGTIDs) Add(id ID) { s[id.Domain] = id }

func (mariaGTIDs) Merge(string) {}

func (mariaGTIDs) Forget() {}

func (s mariaGTIDs) String() string {
	var parts []string
	for _, domain := range slices.Sorted(maps.Keys(s)) {
		parts = append(parts, fmt.Sprintf("%d-%d-%d", domain, s[domain].Server, s[domain].Number))
	}
	return strings.Join(parts, ",")
}

func (s mariaGTIDs) With(id ID) string {
	larger := maps.Clone(s)
	larger.Add(id)
	return larger.String()
}

// HasExecuted reports whether a server whose history is executed has every transaction of seen. For MariaDB,
// executed is gtid_binlog_state, which has the last transaction of each server in each domain.
func HasExecuted(mariaDB bool, executed, seen string) bool {
	if !mariaDB {
		have, haveErr := mysql.ParseMysqlGTIDSet(executed)
		want, wantErr := mysql.ParseMysqlGTIDSet(seen)
		return haveErr == nil && wantErr == nil && have.Contain(want)
	}
	want, err := parseMariaGTIDs(seen)
	if err != nil {
		return false
	}
	for part := range strings.SplitSeq(executed, ",") {
		if have, err := mysql.ParseMariadbGTID(strings.TrimSpace(part)); err == nil {
			if id := want[have.DomainID]; id.Server == have.ServerID && id.Number <= have.SequenceNumber {
				delete(want, have.DomainID)
			}
		}
	}
	return len(want) == 0
}
