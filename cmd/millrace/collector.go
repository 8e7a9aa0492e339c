package main

import (
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// heapSlack is the garbage that a heap of the usual size may gather between collections.
const heapSlack = 36 << 20

// gcPercent returns the GOGC for a heap with that many live bytes. One fixed percentage
// would either collect a small heap all the time, or let a large one double.
func gcPercent(live uint64) int { return int(min(max(100*heapSlack/max(live, 1), 25), 200)) }

// paceCollector sets the percentage now, and again after each collection.
func paceCollector() {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	debug.SetGCPercent(gcPercent(live[0].Value.Uint64()))
	// The next collection frees this, which is too large to share an allocation.
	runtime.AddCleanup(new([32]byte), func(struct{}) { paceCollector() }, struct{}{})
}
