//go:build soak && linux

package main

import (
	"flag"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"
)

var (
	soakTime = flag.Duration("soak", 5*time.Minute, "for how long each soak draws faults at random, besides having each once")
	soakSeed = flag.Uint64("seed", 1, "the seed of the faults")
	only     = flag.String("fault", "", "strike only with the faults whose names have this text")
)

// mishap is a fault, which is over when strike returns.
type mishap struct {
	name   string
	strike func()
}

// storm strikes with faults in the order that the seed gives. After each, the flow must resume.
type storm struct {
	t      *testing.T
	random *rand.Rand
	flows  func()
	counts map[string]int
	// offered is true once there were faults to choose from.
	offered bool
}

// newStorm logs the count of each fault when the test ends.
func newStorm(t *testing.T, flows func()) *storm {
	s := &storm{t, rand.New(rand.NewPCG(*soakSeed, 0)), flows, map[string]int{}, false}
	t.Cleanup(func() {
		total := 0
		for _, name := range slices.Sorted(maps.Keys(s.counts)) {
			t.Logf("%4d %s", s.counts[name], name)
			total += s.counts[name]
		}
		t.Logf("%4d faults with the seed %d", total, *soakSeed)
		if s.offered && total == 0 {
			t.Errorf("no fault of this soak has %q in its name", *only)
		}
	})
	return s
}

// each strikes with every fault once.
func (s *storm) each(faults []mishap) {
	faults, s.offered = chosen(faults), true
	for _, i := range s.random.Perm(len(faults)) {
		s.inflict(faults[i])
	}
}

// draw strikes at random until the time is up. How many draws fit in it does not alter the faults that follow.
func (s *storm) draw(faults []mishap) {
	faults = chosen(faults)
	later := s.random.Uint64()
	for until := time.Now().Add(*soakTime); len(faults) > 0 && time.Now().Before(until); {
		s.inflict(faults[s.random.IntN(len(faults))])
	}
	s.random = rand.New(rand.NewPCG(later, 0))
}

func chosen(faults []mishap) []mishap {
	return slices.DeleteFunc(slices.Clone(faults), func(f mishap) bool { return !strings.Contains(f.name, *only) })
}

func (s *storm) inflict(f mishap) {
	s.linger(0, time.Second)
	s.t.Logf("%s %s", time.Now().UTC().Format(time.TimeOnly), f.name)
	s.counts[f.name]++
	f.strike()
	ended := time.Now()
	s.flows()
	s.t.Logf("         flowing %.1f s after it ended", time.Since(ended).Seconds())
}

func (s *storm) linger(least, most time.Duration) {
	time.Sleep(least + time.Duration(s.random.Int64N(int64(most-least))))
}
