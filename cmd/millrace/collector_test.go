package main

import "testing"

func TestTheSlackOfTheHeapIsBounded(t *testing.T) {
	for live, want := range map[uint64]int{0: 200, 1 << 20: 200, heapSlack: 100, 2 * heapSlack: 50, 8 << 30: 25} {
		if got := gcPercent(live); got != want {
			t.Errorf("%d live bytes give %d%%, want %d%%", live, got, want)
		}
	}
}
