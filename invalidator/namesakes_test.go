package invalidator

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/internal/mark"
)

func TestTellingAnotherDatabasesDaemonFromATwin(t *testing.T) {
	began := time.Unix(1_800_000_000, 0)
	on := func(addr string, family ...string) *mark.Source {
		return &mark.Source{Addr: addr, Family: family, Current: true, Schemas: []string{"shop"}}
	}
	inSchemas := func(schemas ...string) *mark.Source {
		source := on("a", "A")
		source.Schemas = schemas
		return source
	}
	cutOff := on("b", "B")
	cutOff.Current = false
	const fine, running, stopped = "", "is taken", "HDEL cachecanal:mark:{0}:default other"
	type look struct {
		at, age time.Duration
		other   *mark.Source
		want    string
	}
	for name, looks := range map[string][]look{
		"a replica":                         {{0, 0, on("b", "B", "A"), fine}},
		"a mark that names no database":     {{0, 0, nil, fine}},
		"another database":                  {{0, 0, on("b", "B"), running}, {time.Hour, time.Hour, on("b", "B"), stopped}},
		"two sidecars on localhost":         {{0, 0, on("a", "B"), running}, {time.Hour, time.Hour, on("a", "B"), stopped}},
		"one that was never seen":           {{0, time.Hour, on("b", "B"), stopped}, {0, 8 * 24 * time.Hour, on("b", "B"), fine}},
		"a lost state and a failover":       {{0, time.Minute, on("a", "B"), fine}},
		"a twin that died with its primary": {{0, 0, on("b", "A"), fine}, {time.Hour, time.Hour, on("b", "B"), fine}},
		"a twin whose primary died":         {{0, 0, on("b", "A"), fine}, {time.Hour, 0, cutOff, fine}, {2 * time.Hour, 0, cutOff, fine}},
		"a twin that is moved for good":     {{0, 0, on("a", "A"), fine}, {time.Second, 0, on("a", "B"), fine}, {time.Minute, 0, on("a", "B"), running}},
		"another schema":                    {{0, 0, inSchemas("blog"), running}},
		"a rule that is being rolled out":   {{0, 0, inSchemas("blog", "shop"), fine}},
	} {
		n := &namesakes{name: "default", id: "own", own: *on("a", "A"), covers: []string{"user:"}}
		for i, l := range looks {
			now := began.Add(l.at)
			text, err := json.Marshal(mark.Mark{Source: l.other, Covers: n.covers, WrittenAt: now.Add(-l.age).UnixMilli()})
			require.NoError(t, err)
			if err := n.judge(map[string]string{"other": string(text)}, now); l.want == fine {
				require.NoError(t, err, "%s, look %d", name, i)
			} else {
				require.ErrorContains(t, err, l.want, "%s, look %d", name, i)
			}
		}
	}
}
