// A method that is inlined into a function whose name looks like a compiler's suffix.
package main

type state uint32

func (s state) next(step int) state { return (s*33 + state(step)) ^ (s >> 3) }

//go:noinline
func cold() (s state) {
	for step := 0; step < 100000000; step++ {
		s = s.next(step)
	}
	return s
}

func main() { cold() }
