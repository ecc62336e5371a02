package canal

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"
)

// gtid names one transaction. MySQL uses origin and tag, and MariaDB domain and server.
type gtid struct {
	origin         [16]byte
	tag            mysql.Tag
	domain, server uint32
	number         uint64
}

// gtidSet is the transactions that have been read.
type gtidSet interface {
	add(id gtid)
	// with returns the set's text as if id had been added.
	with(id gtid) string
	fmt.Stringer
}

func parseGTIDSet(mariaDB bool, text string) (gtidSet, error) {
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
	last  gtid
}

func (s *mysqlGTIDs) add(id gtid) {
	next := s.last
	next.number++
	if id != next || s.first == 0 {
		s.closeRun()
		s.first = id.number
	}
	s.last = id
}

func (s *mysqlGTIDs) closeRun() {
	if s.first == 0 {
		return
	}
	s.set.AddGTIDWithTag(s.last.origin, s.last.tag, int64(s.first))
	byTag := (*s.set)[s.last.origin]
	run := mysql.Interval{Start: int64(s.first), Stop: int64(s.last.number) + 1}
	byTag[s.last.tag] = append(byTag[s.last.tag], run).Normalize()
	s.first = 0
}

func (s *mysqlGTIDs) clear() {
	clear(*s.set)
	s.first = 0
}

func (s *mysqlGTIDs) String() string {
	s.closeRun()
	return s.set.String()
}

func (s *mysqlGTIDs) with(id gtid) string {
	s.closeRun()
	larger := mysqlGTIDs{set: s.set.Clone().(*mysql.MysqlGTIDSet)}
	larger.add(id)
	return larger.String()
}

// mariaGTIDs is the last transaction of each replication domain.
type mariaGTIDs map[uint32]gtid

func parseMariaGTIDs(text string) (mariaGTIDs, error) {
	set := mariaGTIDs{}
	for part := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' }) {
		id, err := mysql.ParseMariadbGTID(strings.TrimSpace(part))
		if err != nil {
			return nil, err
		}
		set.add(gtid{domain: id.DomainID, server: id.ServerID, number: id.SequenceNumber})
	}
	return set, nil
}

func (s mariaGTIDs) add(id gtid) { s[id.domain] = id }

func (s mariaGTIDs) String() string {
	var parts []string
	for _, domain := range slices.Sorted(maps.Keys(s)) {
		parts = append(parts, fmt.Sprintf("%d-%d-%d", domain, s[domain].server, s[domain].number))
	}
	return strings.Join(parts, ",")
}

func (s mariaGTIDs) with(id gtid) string {
	larger := maps.Clone(s)
	larger.add(id)
	return larger.String()
}

// hasExecuted reports whether a server whose history is executed has every transaction of seen. For MariaDB,
// executed is gtid_binlog_state, which has the last transaction of each server in each domain.
func hasExecuted(mariaDB bool, executed, seen string) bool {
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
			if id := want[have.DomainID]; id.server == have.ServerID && id.number <= have.SequenceNumber {
				delete(want, have.DomainID)
			}
		}
	}
	return len(want) == 0
}
