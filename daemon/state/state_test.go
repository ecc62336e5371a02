package state

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/invalidator/core"
)

// stored returns a checkpoint of version 1 with every part in use. That file must never change.
func stored(t *testing.T) (text []byte, checkpoint *core.Checkpoint) {
	text, err := os.ReadFile(filepath.Join("testdata", "v1", FileName))
	require.NoError(t, err)
	checkpoint, err = Read(filepath.Join("testdata", "v1"), "default")
	require.NoError(t, err)
	return text, checkpoint
}

func lock(t *testing.T, path string) *Dir {
	dir, err := Lock(path, "default")
	require.NoError(t, err)
	t.Cleanup(func() { _ = dir.Close() })
	return dir
}

func readText(t *testing.T, text []byte) (*core.Checkpoint, error) {
	path := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(path, FileName), text, 0o600))
	return Read(path, "default")
}

func TestVersion1IsReadAndWrittenWithoutLoss(t *testing.T) {
	text, checkpoint := stored(t)
	require.Equal(t, "binlog.000001:214670", checkpoint.Source.Position.String())
	path := t.TempDir()
	require.NoError(t, lock(t, path).Save(checkpoint))
	again, err := os.ReadFile(filepath.Join(path, FileName))
	require.NoError(t, err)
	var before, after envelope
	require.NoError(t, json.Unmarshal(text, &before))
	require.NoError(t, json.Unmarshal(again, &after))
	require.Equal(t, 2, after.Version)
	require.JSONEq(t, string(before.Checkpoint), string(after.Checkpoint))
}

func TestTextThatJSONEscapesSurvives(t *testing.T) {
	path, checkpoint := t.TempDir(), &core.Checkpoint{Columns: map[string][]string{"a<b>&\u2028\"库": nil}}
	require.NoError(t, lock(t, path).Save(checkpoint))
	again, err := Read(path, "default")
	require.NoError(t, err)
	require.Equal(t, checkpoint, again)
}

func TestDamageIsNoticed(t *testing.T) {
	text, _ := stored(t)
	for name, damaged := range map[string][]byte{
		"empty":           nil,
		"cut short":       text[:len(text)/2],
		"zeroed":          make([]byte, len(text)),
		"another offset":  bytes.Replace(text, []byte("214670"), []byte("914670"), 1),
		"some other JSON": []byte("{}"),
	} {
		checkpoint, err := readText(t, damaged)
		require.ErrorIs(t, err, ErrDamaged, name)
		require.Nil(t, checkpoint, name)
	}
}

// Taking either for damaged would overwrite a checkpoint that is still of use.
func TestANewerOrAnotherPipelinesCheckpointIsRefused(t *testing.T) {
	text, _ := stored(t)
	for refusal, change := range map[string][2]string{
		"fix: upgrade":                    {`"version": 1`, `"version": 3`},
		`belongs to the pipeline "other"`: {`"default"`, `"other"`},
	} {
		_, err := readText(t, bytes.Replace(text, []byte(change[0]), []byte(change[1]), 1))
		require.ErrorContains(t, err, refusal)
		require.NotErrorIs(t, err, ErrDamaged)
	}
}

func TestOnlyOneHoldsTheLock(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new", "state")
	first := lock(t, path)
	_, err := Lock(path, "default")
	require.ErrorContains(t, err, "another cachecanal is using")
	require.NoError(t, first.Close())
	lock(t, path)

	_, err = Lock(filepath.Join(path, "lock"), "default")
	require.ErrorContains(t, err, "fix: name a directory")
}

func TestASaveThatWasCutOffLeavesNothing(t *testing.T) {
	path := t.TempDir()
	leftover := filepath.Join(path, "."+FileName+"123")
	require.NoError(t, os.WriteFile(leftover, []byte("{"), 0o600))
	lock(t, path)
	require.NoFileExists(t, leftover)
	checkpoint, err := Read(path, "default")
	require.NoError(t, err)
	require.Nil(t, checkpoint)
}
