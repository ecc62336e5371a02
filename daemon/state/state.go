// Package state keeps a daemon's checkpoint in a directory.
package state

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"strings"

	"github.com/gofrs/flock"
	"github.com/google/renameio/v2"

	"github.com/cachecanal/cachecanal/invalidator"
)

// Version is that of the file's format.
const Version = 1

// FileName is that of the checkpoint in its directory.
const FileName = "checkpoint.json"

// ErrDamaged is wrapped by the error for a file that is not a whole checkpoint.
var ErrDamaged = errors.New("is damaged")

type envelope struct {
	Version  int    `json:"version"`
	Pipeline string `json:"pipeline"`
	// CRC32 is that of Checkpoint's bytes.
	CRC32      uint32          `json:"crc32"`
	Checkpoint json.RawMessage `json:"checkpoint"`
}

// Read returns the checkpoint in dir, or nil if there is none. It takes no lock and changes nothing.
func Read(dir, pipeline string) (*invalidator.Checkpoint, error) {
	path := filepath.Join(dir, FileName)
	text, err := os.ReadFile(path)
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("cannot read the checkpoint: %w; fix: give this user the state_dir", err)
	}
	var file envelope
	var checkpoint invalidator.Checkpoint
	var compact bytes.Buffer
	if err := json.Unmarshal(text, &file); err != nil {
		return nil, fmt.Errorf("the checkpoint %s %w: %w", path, ErrDamaged, err)
	}
	switch {
	case file.Version > Version:
		return nil, fmt.Errorf("the checkpoint %s has version %d, and this program reads %d; "+
			"fix: upgrade cachecanal, or remove the file at the cost of one sweep", path, file.Version, Version)
	case json.Compact(&compact, file.Checkpoint) != nil, crc32.ChecksumIEEE(compact.Bytes()) != file.CRC32:
		return nil, fmt.Errorf("the checkpoint %s %w: its checksum is wrong", path, ErrDamaged)
	case file.Pipeline != pipeline:
		return nil, fmt.Errorf("the checkpoint %s belongs to the pipeline %q, not %q; fix: give each pipeline its own "+
			"state_dir, or remove the file at the cost of one sweep", path, file.Pipeline, pipeline)
	}
	if err := json.Unmarshal(file.Checkpoint, &checkpoint); err != nil {
		return nil, fmt.Errorf("the checkpoint %s %w: %w", path, ErrDamaged, err)
	}
	return &checkpoint, nil
}

// Dir is a state directory that this process has to itself.
type Dir struct {
	path, pipeline string
	lock           *flock.Flock
	saved          []byte
}

// Lock creates the directory if need be, and locks it until Close or the end of the process.
func Lock(path, pipeline string) (*Dir, error) {
	d := &Dir{path: path, pipeline: pipeline, lock: flock.New(filepath.Join(path, "lock"))}
	locked, err := false, os.MkdirAll(path, 0o700)
	if err == nil {
		locked, err = d.lock.TryLock()
	}
	if err != nil {
		return nil, fmt.Errorf("cannot use state_dir: %w; fix: name a directory that this user can write to", err)
	}
	if !locked {
		return nil, fmt.Errorf("another cachecanal is using %s; fix: stop it, or give each daemon its own state_dir", path)
	}
	// A crash in the middle of a save leaves its temporary file.
	entries, _ := os.ReadDir(path)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), "."+FileName) {
			_ = os.Remove(filepath.Join(path, entry.Name()))
		}
	}
	return d, nil
}

// Close releases the lock.
func (d *Dir) Close() error { return d.lock.Close() }

// Save replaces the checkpoint atomically, and returns once the new one would survive a power cut.
func (d *Dir) Save(checkpoint *invalidator.Checkpoint) error {
	body, err := json.Marshal(checkpoint)
	if err != nil || bytes.Equal(body, d.saved) {
		return err
	}
	text, err := json.Marshal(envelope{Version, d.pipeline, crc32.ChecksumIEEE(body), body})
	if err != nil {
		return err
	}
	if err := renameio.WriteFile(filepath.Join(d.path, FileName), append(text, '\n'), 0o600, renameio.WithTempDir(d.path)); err != nil {
		return err
	}
	// The rename is durable only once the directory is.
	dir, err := os.Open(d.path)
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := dir.Sync(); err != nil {
		return err
	}
	d.saved = body
	return nil
}
