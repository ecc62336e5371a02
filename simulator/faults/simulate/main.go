// Command simulate runs the daemon's core under faults in virtual time, for `make simulate`.
package main

import (
	"flag"
	"fmt"
	"maps"
	"math"
	"os"
	"slices"
	"time"

	"github.com/cachecanal/cachecanal/internal/text"
	"github.com/cachecanal/cachecanal/simulator/faults"
)

func main() {
	length := flag.Duration("for", time.Minute, "how long to go on; 0s plays one run")
	first := flag.Uint64("seed", 1, "the seed of the first run; each later run has the next")
	runs := flag.Int("runs", math.MaxInt, "the most runs to play")
	flag.Parse()

	var result faults.Result
	for seed, began := *first, time.Now(); result.Runs < *runs; seed++ {
		result.Run(seed)
		if len(result.Violations) > 0 || time.Since(began) >= *length {
			break
		}
	}
	// The script alone goes to standard output, so that it can be saved as a test.
	for _, violation := range result.Violations {
		fmt.Print(faults.Script(violation.Seed))
		fmt.Fprintf(os.Stderr, "%s\nto play it again: make simulate SEED=%d FOR=0s\n", violation, violation.Seed)
	}
	if len(result.Violations) == 0 {
		for _, name := range slices.Sorted(maps.Keys(result.Faults)) {
			fmt.Fprintf(os.Stderr, "%9d  %s\n", result.Faults[name], name)
		}
	}
	fmt.Fprintf(os.Stderr, "%s, %s (of which %s), %s\n", text.Count(result.Runs, "run"),
		text.Count(result.FaultCount(), "fault"), text.Count(result.ReplyFaults, "failed or late request"), text.Count(len(result.Violations), "violation"))
	if len(result.Violations) > 0 {
		os.Exit(1)
	}
}
