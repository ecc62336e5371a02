package state

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
)

const (
	journalPrefix, journalSuffix = "tables-", ".jsonl"
	// smallBulk is the size up to which a checkpoint is one file.
	smallBulk = 16 << 10
)

// journal is a file that has the bulk of a large checkpoint: a line with all of it, and one for each change since.
// The checkpoint names the file and how much of it counts, so a line takes effect when the checkpoint is replaced,
// and the part that a reader needs does not change under it.
type journal struct {
	File   string `json:"file"`
	Length int    `json:"length"`
	CRC32  uint32 `json:"crc32"`

	// bulk is what that much of the file adds up to, and firstLine is the size of its first line.
	bulk      bulk
	firstLine int
}

func (j *journal) path(dir string) string { return filepath.Join(dir, filepath.Base(j.File)) }

func (j *journal) read(dir string) error {
	text, err := os.ReadFile(j.path(dir))
	switch {
	case errors.Is(err, os.ErrNotExist):
		return damaged(dir, fmt.Errorf("its part %s is missing", j.File))
	case err != nil:
		return unreadable(err)
	case j.Length < 0 || len(text) < j.Length || crc32.ChecksumIEEE(text[:j.Length]) != j.CRC32:
		return damaged(dir, fmt.Errorf("the checksum of its part %s is wrong", j.File))
	}
	j.firstLine = bytes.IndexByte(text, '\n') + 1
	for line := range bytes.Lines(text[:j.Length]) {
		var e entry
		if err := json.Unmarshal(line, &e); err != nil {
			return damaged(dir, err)
		}
		j.bulk.apply(e)
	}
	return nil
}

// newJournal writes a file with this bulk. It returns nil for a small one.
func newJournal(dir string, b bulk) (*journal, error) {
	line, err := json.Marshal(bulk{}.changesTo(b))
	if err != nil || len(line) <= smallBulk {
		return nil, err
	}
	line = append(line, '\n')
	j := &journal{File: journalPrefix + rand.Text() + journalSuffix, Length: len(line), CRC32: crc32.ChecksumIEEE(line), bulk: b, firstLine: len(line)}
	return j, writeDurably(j.path(dir), line)
}

// usable is false once the changes outweigh the first line, or if the file has been removed or cut.
func (j *journal) usable(dir string) bool {
	info, err := os.Stat(j.path(dir))
	return err == nil && info.Size() >= int64(j.Length) && j.Length <= 2*j.firstLine
}

// add brings the file up to this bulk, and syncs it. It writes over whatever a failure or a crash left past Length.
func (j *journal) add(dir string, next bulk) error {
	line, err := json.Marshal(j.bulk.changesTo(next))
	if err != nil {
		return err
	}
	if string(line) != "{}" {
		line = append(line, '\n')
		file, err := os.OpenFile(j.path(dir), os.O_WRONLY, 0)
		if err != nil {
			return err
		}
		_, err = file.WriteAt(line, int64(j.Length))
		if err := cmp.Or(err, file.Sync(), file.Close()); err != nil {
			return err
		}
		j.Length, j.CRC32 = j.Length+len(line), crc32.Update(j.CRC32, crc32.IEEETable, line)
	}
	j.bulk = next
	return nil
}
