package main

import (
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// gcPercent lets a large heap grow by half between collections: it is mostly bounded buffers of text, which are cheap
// to collect. A small one may grow by 16 MiB, since each collection delays some deletes by about a millisecond.
func gcPercent(liveBytes uint64) int {
	const room = 16 << 20
	return int(min(max(100*room/max(liveBytes, 1), 50), 400))
}

// paceCollections sets the percentage now, and again after each collection.
func paceCollections() {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	debug.SetGCPercent(gcPercent(live[0].Value.Uint64()))
	runtime.AddCleanup(new(*byte), func(struct{}) { paceCollections() }, struct{}{})
}
