// Package retry keeps failed cache deletes in a Kafka topic, and retries them from there until they succeed.
package retry

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"time"
)

// A job is stored as: the magic, a version byte, the time as a uvarint of Unix milliseconds, the pipeline's name,
// the keys, and a big-endian CRC-32 of all before it. The name and each key are a uvarint length and that many bytes.
const (
	jobMagic   = "CCJ"
	jobVersion = 1
	// maxJobBytes is far below the 1 MiB that brokers accept by default.
	maxJobBytes = 256 << 10
)

// Job is keys that are still to be deleted. A key may hold any bytes. With no keys, it says that jobs were lost.
type Job struct {
	Pipeline string
	Created  time.Time
	Keys     []string
}

// Encode returns the job's stored form.
func (j Job) Encode() []byte {
	data := binary.AppendUvarint(append([]byte(jobMagic), jobVersion), uint64(j.Created.UnixMilli()))
	data = appendText(data, j.Pipeline)
	for _, key := range j.Keys {
		data = appendText(data, key)
	}
	return binary.BigEndian.AppendUint32(data, crc32.ChecksumIEEE(data))
}

func appendText(data []byte, text string) []byte {
	return append(binary.AppendUvarint(data, uint64(len(text))), text...)
}

var errDamaged = errors.New("the job is damaged")

// DecodeJob reads a job's stored form.
func DecodeJob(data []byte) (Job, error) {
	const header = len(jobMagic) + 1
	if len(data) < header+crc32.Size || !bytes.HasPrefix(data, []byte(jobMagic)) {
		return Job{}, errors.New("the message is not a cachecanal job")
	}
	if version := data[header-1]; version != jobVersion {
		return Job{}, fmt.Errorf("the job has version %d, and this program reads version %d", version, jobVersion)
	}
	body := data[:len(data)-crc32.Size]
	created, size := binary.Uvarint(body[header:])
	if size <= 0 || crc32.ChecksumIEEE(body) != binary.BigEndian.Uint32(data[len(body):]) {
		return Job{}, errDamaged
	}
	var texts []string
	all := string(body) // The keys share this.
	for at := header + size; at < len(body); {
		length, size := binary.Uvarint(body[at:])
		if at += size; size <= 0 || length > uint64(len(body)-at) {
			return Job{}, errDamaged
		}
		texts, at = append(texts, all[at:at+int(length)]), at+int(length)
	}
	if len(texts) == 0 {
		return Job{}, errDamaged
	}
	return Job{Pipeline: texts[0], Created: time.UnixMilli(int64(created)), Keys: texts[1:]}, nil
}

// splitKeys groups keys into jobs of at most maxJobBytes, or of one key if that is longer.
func splitKeys(keys []string) (groups [][]string) {
	start, size := 0, 0
	for i, key := range keys {
		cost := len(key) + binary.MaxVarintLen32
		if size += cost; size > maxJobBytes && i > start {
			groups, start, size = append(groups, keys[start:i]), i, cost
		}
	}
	if start < len(keys) {
		groups = append(groups, keys[start:])
	}
	return groups
}
