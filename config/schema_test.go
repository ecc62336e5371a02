package config_test

import (
	"encoding/json"
	"flag"
	"os"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/cachecanal/cachecanal/config"
)

const (
	schemaPath = "../deploy/cachecanal.schema.json"
	manualPath = "../docs/configuration.md"
)

var update = flag.Bool("update", false, "write the JSON Schema anew")

type object = map[string]any

// schemaWriter describes the configuration's types in the words of the manual's table.
type schemaWriter struct {
	t      *testing.T
	rows   map[string][]string
	unused map[string]bool
}

func (w schemaWriter) describe(path string, kind reflect.Type) object {
	either := func(forms ...object) object { return object{"anyOf": forms} }
	variable := object{"type": "string", "pattern": `\$\{\w+\}`}
	switch kind {
	case reflect.TypeFor[time.Duration]():
		return either(object{"type": "string", "pattern": `^([\d.]+ ?(ns|us|µs|ms|s|m|h) ?)+$`}, object{"const": 0}, variable)
	case reflect.TypeFor[*config.TLS]():
		return either(object{"type": "boolean"}, w.describe("tls", kind.Elem()), variable)
	case reflect.TypeFor[*config.Bloom]():
		return either(object{"type": "string"}, w.describe(path, kind.Elem()))
	}
	switch kind.Kind() {
	case reflect.Pointer:
		return w.describe(path, kind.Elem())
	case reflect.Slice:
		item := w.describe(path, kind.Elem())
		return either(object{"type": "array", "items": item}, item)
	case reflect.Map:
		return object{"type": "object", "additionalProperties": w.describe(path, kind.Elem())}
	case reflect.Int:
		return either(object{"type": "integer", "minimum": 0}, variable)
	case reflect.Bool:
		return either(object{"type": "boolean"}, variable)
	case reflect.Struct:
		return w.describeFields(path, kind)
	}
	return object{"type": []string{"string", "number", "boolean", "null"}}
}

func (w schemaWriter) describeFields(path string, kind reflect.Type) object {
	properties, required := object{}, []string{}
	for field := range kind.Fields() {
		name := field.Tag.Get("yaml")
		full := strings.TrimPrefix(path+"."+name, ".")
		require.NotNil(w.t, w.rows[full], "%s is not in the manual", full)
		delete(w.unused, full)
		property, standard := w.describe(full, field.Type), w.rows[full][2]
		property["description"], properties[name] = w.rows[full][3], property
		if standard == "required" {
			required = append(required, name)
		} else if standard != "" {
			property["description"] = w.rows[full][3] + " Default: " + standard + "."
		}
	}
	return object{"type": "object", "properties": properties, "required": required, "additionalProperties": false}
}

func TestTheSchemaAndTheManualHaveEveryField(t *testing.T) {
	manual, err := os.ReadFile(manualPath)
	require.NoError(t, err)
	w := schemaWriter{t, map[string][]string{}, map[string]bool{}}
	for _, row := range regexp.MustCompile("(?m)^\\| `([a-z_.]+)` \\| ?(.*?) \\| (.*) \\|$").FindAllStringSubmatch(string(manual), -1) {
		w.rows[row[1]], w.unused[row[1]] = row, true
	}
	schema := w.describe("", reflect.TypeFor[config.File]())
	require.Empty(t, w.unused, "the manual has fields that do not exist")
	schema["$schema"], schema["title"] = "http://json-schema.org/draft-07/schema#", "cachecanal.yaml"
	want, err := json.MarshalIndent(schema, "", " ")
	require.NoError(t, err)
	if *update {
		require.NoError(t, os.WriteFile(schemaPath, append(want, '\n'), 0o644))
	}
	got, err := os.ReadFile(schemaPath)
	require.NoError(t, err)
	require.JSONEq(t, string(want), string(got), "run: go test ./config -update")
}

func TestTheSchemaAgreesWithTheDecoder(t *testing.T) {
	t.Setenv("MYSQL_PASSWORD", "x")
	manual, err := os.ReadFile(manualPath)
	require.NoError(t, err)
	example := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindStringSubmatch(string(manual))[1]
	schema, err := jsonschema.NewCompiler().Compile(schemaPath)
	require.NoError(t, err)
	for text, valid := range map[string]bool{
		example:                                     true,
		clean:                                       true,
		clean + "second_delete: 0\nlisten: 9000":    true,
		clean + "kafka: {brokers: k, tls: true}":    true,
		clean + "kafka: {tls: true}":                false,
		clean + "second_delete: 5":                  false,
		clean + "sweep: {scan_rate: -1}":            false,
		strings.Replace(clean, "keys:", "kyes:", 1): false,
		strings.Replace(clean, "  user: cachecanal\n", "  # no user\n", 1): false,
	} {
		var document any
		require.NoError(t, yaml.Unmarshal([]byte(text), &document))
		require.Equal(t, valid, schema.Validate(document) == nil, "%s\n%v", text, schema.Validate(document))
		_, err := load(t, text)
		require.Equal(t, valid, err == nil, "%s\n%v", text, err)
	}
}
