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
		return &mark.Source{Addr: addr, Family: family, Current: true, Schemas: map[string][]int{"shop": {0, 1}}}
	}
	inSchemas := func(schemas map[string][]int) *mark.Source {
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
		"a replica":                          {{0, 0, on("b", "B", "A"), fine}},
		"a mark that names no database":      {{0, 0, nil, fine}},
		"another database":                   {{0, 0, on("b", "B"), running}, {time.Hour, time.Hour, on("b", "B"), stopped}},
		"two sidecars on localhost":          {{0, 0, on("a", "B"), running}, {time.Hour, time.Hour, on("a", "B"), stopped}},
		"one that was never seen":            {{0, time.Hour, on("b", "B"), stopped}, {0, 8 * 24 * time.Hour, on("b", "B"), fine}},
		"a lost state and a failover":        {{0, time.Minute, on("a", "B"), fine}},
		"a twin that died with its primary":  {{0, 0, on("b", "A"), fine}, {time.Hour, time.Hour, on("b", "B"), fine}},
		"a twin whose primary died":          {{0, 0, on("b", "A"), fine}, {time.Minute, 0, nil, fine}, {time.Hour, 0, cutOff, fine}, {2 * time.Hour, 0, cutOff, fine}},
		"a twin that is moved for good":      {{0, 0, on("a", "A"), fine}, {time.Second, 0, on("a", "B"), fine}, {time.Minute, 0, on("a", "B"), running}},
		"a stranger that is cut off":         {{0, 0, cutOff, stopped}},
		"another schema":                     {{0, 0, inSchemas(map[string][]int{"blog": {1}}), running}},
		"another schema beside a common one": {{0, 0, inSchemas(map[string][]int{"shop": {0}, "blog": {1}}), running}},
		"a rule that is being rolled out":    {{0, 0, inSchemas(map[string][]int{"shop": {0, 1}, "blog": {1}}), fine}},
	} {
		n := &namesakes{name: "default", id: "own", own: *on("a", "A"), covers: []string{"country:", "user:"}}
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

func TestATwinsTwinsAreTwins(t *testing.T) {
	n := &namesakes{own: mark.Source{Family: []string{"B"}, Current: true}}
	require.NoError(t, n.judge(map[string]string{
		"survivor": `{"source": {"addr": "b", "family": ["B"], "twins": ["old"]}}`, "old": `{"source": {"addr": "a", "family": ["A"]}}`,
	}, time.UnixMilli(0)))
	require.Equal(t, []string{"old", "survivor"}, n.own.Twins)
}

func TestALocalAddressMeansNothingOnAnotherMachine(t *testing.T) {
	n := &namesakes{}
	n.setFamily("127.0.0.1:3306", []string{"A"}, nil)
	require.ErrorContains(t, n.judge(map[string]string{"other": `{"source": {"addr": "127.0.0.1:3306 on elsewhere"}}`}, time.Unix(60, 0)), "HDEL")
}
