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

	"github.com/cachecanal/cachecanal/invalidator/core"
)

// version is that of the format. Version 1 is the same, but never has a journal.
const version = 2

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

// contents is a whole checkpoint, or one whose bulk is in a journal.
type contents struct {
	*core.Checkpoint
	Journal *journal `json:"journal,omitempty"`
}

func damaged(dir string, cause error) error {
	return fmt.Errorf("the checkpoint %s %w: %w", filepath.Join(dir, FileName), ErrDamaged, cause)
}

func unreadable(cause error) error {
	return fmt.Errorf("cannot read the checkpoint: %w; fix: give this user the state_dir", cause)
}

// Read returns the checkpoint in dir, or nil if there is none. It takes no lock and changes nothing.
func Read(dir, pipeline string) (*core.Checkpoint, error) {
	found, err := read(dir, pipeline)
	return found.Checkpoint, err
}

func read(dir, pipeline string) (contents, error) {
	var previous []byte
	for {
		text, err := os.ReadFile(filepath.Join(dir, FileName))
		if errors.Is(err, os.ErrNotExist) {
			return contents{}, nil
		} else if err != nil {
			return contents{}, unreadable(err)
		}
		found, err := decode(dir, pipeline, text)
		if err != nil || found.Journal == nil {
			return found, err
		}
		if err = found.Journal.read(dir); err == nil {
			found.Journal.bulk.join(found.Checkpoint)
			return found, nil
		}
		// A running daemon may have just replaced the journal, and then the checkpoint has changed too.
		if bytes.Equal(text, previous) {
			return contents{}, err
		}
		previous = text
	}
}

func decode(dir, pipeline string, text []byte) (contents, error) {
	var file envelope
	var compact bytes.Buffer
	if err := json.Unmarshal(text, &file); err != nil {
		return contents{}, damaged(dir, err)
	}
	switch path := filepath.Join(dir, FileName); {
	case file.Version > version:
		return contents{}, fmt.Errorf("the checkpoint %s has version %d, and this program reads %d; "+
			"fix: upgrade cachecanal, or remove the file at the cost of one sweep", path, file.Version, version)
	case json.Compact(&compact, file.Checkpoint) != nil, crc32.ChecksumIEEE(compact.Bytes()) != file.CRC32:
		return contents{}, damaged(dir, errors.New("its checksum is wrong"))
	case file.Pipeline != pipeline:
		return contents{}, fmt.Errorf("the checkpoint %s belongs to the pipeline %q, not %q; fix: give each pipeline its own "+
			"state_dir, or remove the file at the cost of one sweep", path, file.Pipeline, pipeline)
	}
	found := contents{Checkpoint: &core.Checkpoint{}}
	if err := json.Unmarshal(file.Checkpoint, &found); err != nil {
		return contents{}, damaged(dir, err)
	}
	return found, nil
}

// Dir is a state directory that this process has to itself.
type Dir struct {
	path, pipeline string
	lock           *flock.Flock
	saved          []byte
	// journal is nil while the checkpoint is small. tidy is set while the directory has no other.
	journal *journal
	tidy    bool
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
	d.remove(func(name string) bool {
		return strings.HasPrefix(name, "."+FileName) || strings.HasPrefix(name, "."+journalPrefix)
	})
	return d, nil
}

// remove ignores failures, since a file that is left over only takes room.
func (d *Dir) remove(unwanted func(name string) bool) {
	entries, _ := os.ReadDir(d.path)
	for _, entry := range entries {
		if unwanted(entry.Name()) {
			_ = os.Remove(filepath.Join(d.path, entry.Name()))
		}
	}
}

// Read is as the function [Read]. Saves then write only what differs from this checkpoint.
func (d *Dir) Read() (*core.Checkpoint, error) {
	found, err := read(d.path, d.pipeline)
	d.journal = found.Journal
	return found.Checkpoint, err
}

// Close releases the lock.
func (d *Dir) Close() error { return d.lock.Close() }

// Save replaces the checkpoint atomically, and returns once the new one would survive a power cut. The caller must
// never modify its catalog, shapes, columns or exclusions.
func (d *Dir) Save(checkpoint *core.Checkpoint) error {
	bulk, rest := split(checkpoint)
	if err := d.saveBulk(bulk); err != nil {
		return err
	}
	if d.journal != nil {
		checkpoint = rest
	}
	body, err := json.Marshal(contents{checkpoint, d.journal})
	if err != nil || bytes.Equal(body, d.saved) {
		return err
	}
	text, err := json.Marshal(envelope{version, d.pipeline, crc32.ChecksumIEEE(body), body})
	if err != nil {
		return err
	}
	d.saved = nil // A failure can leave either checkpoint.
	if err := writeDurably(filepath.Join(d.path, FileName), append(text, '\n')); err != nil {
		return err
	}
	if !d.tidy {
		d.remove(func(name string) bool {
			return strings.HasPrefix(name, journalPrefix) && strings.HasSuffix(name, journalSuffix) && (d.journal == nil || name != d.journal.File)
		})
	}
	d.saved, d.tidy = body, true
	return nil
}

func (d *Dir) saveBulk(b bulk) error {
	if d.journal != nil && d.journal.usable(d.path) {
		return d.journal.add(d.path, b)
	}
	next, err := newJournal(d.path, b)
	if err == nil && next != d.journal {
		d.journal, d.tidy = next, false
	}
	return err
}

func writeDurably(path string, text []byte) error {
	if err := renameio.WriteFile(path, text, 0o600, renameio.WithTempDir(filepath.Dir(path))); err != nil {
		return err
	}
	// The rename is durable only once the directory is.
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}
