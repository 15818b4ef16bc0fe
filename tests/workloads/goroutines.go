// Spins in a goroutine, or with an argument keeps the garbage collector busy.
package main

import (
	"os"
	"runtime"
)

type node struct{ next *node }

//go:noinline
func spin() (state uint32) {
	for step := uint32(0); step < 300_000_000; step++ {
		state = state*33 + step
	}
	return
}

//go:noinline
func worker(done chan uint32) { done <- spin() }

func main() {
	if len(os.Args) > 1 {
		var list *node
		for count := 0; count < 3_000_000; count++ {
			list = &node{list}
		}
		runtime.GC()
		runtime.KeepAlive(list)
		return
	}
	done := make(chan uint32)
	go worker(done)
	<-done
}
