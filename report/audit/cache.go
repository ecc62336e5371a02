package audit

import (
	"context"
	"slices"

	"github.com/cachecanal/cachecanal/invalidator/redisstore"
)

// The bounds on one value, and on the values that are in memory together.
const (
	maxValueBytes = 4 << 20
	maxElements   = 10_000
	chunkBytes    = 4 << 20
	// elementBytes is a guess: Redis has no cheap way to tell a collection's size in bytes.
	elementBytes = 2048
)

// Location is a key to check, and in a ring the server that holds it.
type Location = redisstore.Location

type entry = redisstore.Entry

func tooLarge(e *entry) bool {
	return e.Size > maxValueBytes || e.Type != "string" && e.Size > maxElements
}

func bytesOf(e *entry) int64 {
	if e.Type == "string" {
		return e.Size
	}
	return e.Size * elementBytes
}

// inChunks reads the locations, and gives them to use in order, a bounded number of bytes at a time.
func (a *Auditor) inChunks(ctx context.Context, locations []Location, use func([]*entry) error) error {
	entries, err := a.Cache.Entries(ctx, locations)
	if err != nil {
		return err
	}
	for _, read := range []func(context.Context, []*entry) error{a.reader.Types, a.reader.TTLs, a.reader.Sizes} {
		if err := read(ctx, entries); err != nil {
			return err
		}
	}
	for len(entries) > 0 {
		count, bytes := 0, int64(0)
		for ; count < len(entries) && bytes < chunkBytes; count++ {
			bytes += bytesOf(entries[count])
		}
		chunk := entries[:count]
		if err := a.reader.Whole(ctx, slices.DeleteFunc(slices.Clone(chunk), tooLarge)); err != nil {
			return err
		}
		if err := use(chunk); err != nil {
			return err
		}
		clear(chunk)
		entries = entries[count:]
	}
	return nil
}

// Select returns those of a master's keys that a rule matches.
func (a *Auditor) Select(master *redisstore.Master, keys []string) (locations []Location) {
	for _, key := range keys {
		if len(a.matcher.Match(key)) > 0 {
			locations = append(locations, master.Location(key))
		}
	}
	return locations
}
