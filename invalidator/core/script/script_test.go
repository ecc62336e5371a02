package script

import (
	"errors"
	"go/ast"
	"go/parser"
	"go/token"
	"log/slog"
	"math/rand/v2"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/invalidator/core"
	"github.com/cachecanal/cachecanal/invalidator/rules"
	"github.com/cachecanal/cachecanal/invalidator/target"
)

func testCodec(t *testing.T) codec {
	r := runner{nextRules: []rules.Rule{
		{Table: "shop.users", Keys: []string{"user:{id}"}, Tags: []string{"of:{id}"}, HashFields: []rules.HashFieldRule{{Key: "names", Field: "{id}"}}},
		{Table: "shop.profiles", Keys: []string{"user:{id}"}},
	}}
	require.NoError(t, r.compileRules())
	return newCodec(time.Unix(1_900_000_000, 123).UTC(), r.rules)
}

func TestEveryEventAndActionHasALine(t *testing.T) {
	files, err := filepath.Glob("../*.go")
	require.NoError(t, err)
	var declared, listed []string
	for _, path := range files {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, 0)
		require.NoError(t, err)
		for _, decl := range file.Decls {
			if f, ok := decl.(*ast.FuncDecl); ok && (f.Name.Name == "applyTo" || f.Name.Name == "isAction") {
				declared = append(declared, spell(f.Recv.List[0].Type.(*ast.Ident).Name))
			}
		}
	}
	for _, message := range messages {
		listed = append(listed, nameOf(message))
	}
	require.ElementsMatch(t, declared, listed)
}

// fill sets v, and all that it holds, to random values. Half of a struct's fields stay zero.
func fill(c codec, random *rand.Rand, v reflect.Value) {
	texts := []string{"a", "", "nil", "two words", `"[(=)]"`, "\xff\n\t", "é", "#1", "db/binlog.1:4", "{x}", "12", "'a'"}
	text := func() string { return texts[random.IntN(len(texts))] }
	switch to := v.Addr().Interface().(type) {
	case *error:
		*to = errors.New(text())
	case *any:
		*to = text()
	case *time.Time:
		*to = c.origin.Add(time.Duration(random.Int64N(1e12) - 1e11))
	case *core.Reason:
		*to = core.Reason(random.IntN(len(reasons)))
	case *slog.Level:
		*to = slog.LevelWarn
	case **rules.Template:
		*to = c.rules.Templates[random.IntN(len(c.rules.Templates))]
	case **rules.Route:
		*to = c.route(routeKey{c.rules.List[random.IntN(len(c.rules.List))], random.IntN(4), []string{"", "a, then b"}[random.IntN(2)]})
	case *target.Target:
		*to = []target.Target{target.Key(text()), target.Tag(text()), target.Field(text(), text())}[random.IntN(3)]
	case *canal.State:
		fill(c, random, reflect.ValueOf(&to.Position).Elem())
	default:
		switch v.Kind() {
		case reflect.String:
			v.SetString(text())
		case reflect.Bool:
			v.SetBool(random.IntN(2) == 0)
		case reflect.Pointer:
			v.Set(reflect.New(v.Type().Elem()))
			fill(c, random, v.Elem())
		case reflect.Slice:
			v.Set(reflect.MakeSlice(v.Type(), 2, 2))
			fill(c, random, v.Index(0))
			fill(c, random, v.Index(1))
		case reflect.Map:
			v.Set(reflect.MakeMap(v.Type()))
			for range random.IntN(3) {
				key, value := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
				fill(c, random, key)
				fill(c, random, value)
				v.SetMapIndex(key, value)
			}
		case reflect.Struct:
			for _, f := range fieldsOf(v.Type()) {
				if random.IntN(2) == 0 {
					fill(c, random, v.FieldByIndex(f.Index))
				}
			}
		default:
			v.Set(reflect.ValueOf(random.Int64()).Convert(v.Type()))
		}
	}
}

func TestEveryLineReadsBackAsItsValue(t *testing.T) {
	c, random := testCodec(t), rand.New(rand.NewPCG(1, 2))
	for _, blank := range messages {
		for range 200 {
			v := reflect.New(reflect.TypeOf(blank)).Elem()
			fill(c, random, v)
			line := c.format(v.Interface())
			require.NotContains(t, line, "\n")
			back, err := c.parse(line)
			require.NoError(t, err, line)
			require.Equal(t, v.Interface(), back, line)
		}
	}
}

func TestAStateKeepsItsCatalog(t *testing.T) {
	c, follow := testCodec(t), core.Follow{From: canal.State{Position: firstState.Position, Catalog: &canal.Catalog{}}}
	back, err := c.parse(c.format(follow))
	require.NoError(t, err)
	require.Equal(t, follow, back)
}

func TestATranscriptReplaysExactly(t *testing.T) {
	c := testCodec(t)
	config := core.Config{Rules: c.rules, SecondDelete: time.Second, HasQueue: true, Unique: "first", ServerID: 7}
	r := &runner{codec: c, world: newWorld(), now: c.origin}
	var transcript Transcript
	for _, run := range []string{"first", "second"} {
		from, err := r.load()
		require.NoError(t, err)
		config.Unique, r.pending = run, nil
		transcript.Start(r.now, config, from)
		transcript.Comment("the " + run + "\nrun")
		machine := core.New(r.now, config, from)
		for i := range 300 {
			r.now = r.now.Add(17*time.Millisecond + 1)
			if i%50 == 0 {
				require.NoError(t, r.command("commit targets=[user:1 (tag=of:1) (hash=names field=1)]"))
				require.NoError(t, r.command([]string{"always deleted", "always deleted failures=[(master=redis err=down)]"}[i/50%2]))
			}
			event := r.nextAnswer()
			if event == nil {
				event = core.Tick{}
				if batch, ok := r.nextBatch(); ok {
					event = batch
				}
			}
			transcript.Event(r.now, event)
			actions := machine.Step(r.now, event)
			transcript.Actions(actions)
			for _, action := range actions {
				r.carryOut(action)
			}
		}
	}
	for _, part := range []string{"start from=(id=first", "  publish ", "  sweep ", "  write-mark ", "  delete id="} {
		require.Contains(t, transcript.String(), part)
	}
	replayed, err := Run(transcript.String())
	require.NoError(t, err)
	require.Equal(t, transcript.String(), replayed)
}

func TestAMistakeIsNamedWithItsLine(t *testing.T) {
	for line, problem := range map[string]string{
		"dance":                          `"dance" is no command`,
		"read":                           "fix: indent it",
		"deleted":                        `fix: put "hold deleted"`,
		"stop soon":                      `no field "soon"`,
		"saved err":                      "fix: write err=VALUE",
		"commit targets=[user:1":         "the line ends",
		"commit targets=]":               "expected a value",
		"commit targets=user:1":          "is no []target.Target",
		"commit targets=(user:1)":        "is no []target.Target",
		"commit targets=[(hash=h)]":      "is no target",
		"commit state=end":               "is no position",
		"commit sweeps=(user:{id})":      "fix: write NAME=VALUE",
		"commit sweeps=(nobody:{id}=())": "no rule has the template",
		"always delete reason=whim":      "is none of",
		"commit look-ups=[(route=x)]":    "is no route",
		"show all":                       "fix: name checkpoint",
		"wait long":                      "invalid duration",
		"@soon tick":                     "invalid duration",
	} {
		_, err := Run("running\n" + line)
		require.ErrorContains(t, err, "line 2: ", line)
		require.ErrorContains(t, err, problem, line)
	}
	_, err := Run("tick")
	require.ErrorIs(t, err, errNoCore)
}

func TestALongKeyIsWrittenByItsLength(t *testing.T) {
	got, err := Run("running\ncommit targets=[" + strings.Repeat("x", 200) + " (filler=300)]")
	require.NoError(t, err)
	require.Contains(t, got, "delete targets=[(filler=200) (filler=300)]")
}
