package main

import "C"

//go:noinline
func fibonacci(n int) int {
	if n < 2 {
		return n
	}
	return fibonacci(n-1) + fibonacci(n-2)
}

// Work runs on the caller's thread and on a new goroutine, whose stack begins at 2 KB.
//
//export Work
func Work(n C.int) C.int {
	other := make(chan int)
	go func() { other <- fibonacci(int(n) - 2) }()
	return C.int(fibonacci(int(n)-1) + <-other)
}

func main() {}
