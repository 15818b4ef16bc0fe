// Spins in a goroutine.
package main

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
	done := make(chan uint32)
	go worker(done)
	<-done
}
