package canal

import (
	"context"
	"regexp"
	"slices"
	"strings"
	"time"
)

// zeroDateTime is the TIMESTAMP that is the same in every zone.
const zeroDateTime = "0000-00-00 00:00:00"

// zoneSettings decide the time zone in which the application's sessions start.
type zoneSettings struct {
	system, global string
	// session is the zone in which ours started. The server skips initConnect for an administrator, which we may be.
	session, initConnect string
}

var (
	// zoneMention has the value, if it is given as a literal.
	zoneMention   = regexp.MustCompile("(?i)\\btime_zone\\b(?:`?\\s*:?=\\s*['\"]?([\\w/:+-]+))?")
	procedureCall = regexp.MustCompile(`(?i)\bcall\b`)
)

func (z zoneSettings) allUTC() bool {
	zones := []string{z.global, z.session}
	for _, mention := range zoneMention.FindAllStringSubmatch(z.initConnect, -1) {
		zones = append(zones, mention[1])
	}
	for _, zone := range zones {
		if strings.EqualFold(zone, "SYSTEM") {
			zone = z.system
		}
		// GMT is not on the list: London calls itself that in winter.
		if !slices.Contains([]string{"UTC", "ETC/UTC", "+00:00", "+0:00", "DEFAULT"}, strings.ToUpper(zone)) {
			return false
		}
	}
	return true
}

// defaultZone returns UTC if the application's sessions are known to start in it, and otherwise nil.
func (c *conn) defaultZone(ctx context.Context, z zoneSettings) (zone *time.Location, err error) {
	known := z.allUTC()
	if known && procedureCall.MatchString(z.initConnect) {
		// What a procedure sets shows only where it has run.
		var status map[string]string
		status, err = c.pairs(ctx, "SHOW SESSION STATUS LIKE 'Com\\_call\\_procedure'")
		known = status["com_call_procedure"] != "0"
	}
	if known {
		zone = time.UTC
	}
	return zone, err
}
