// A binding for Go, whose destructor is Go code. Run it with `go run .`, and with cukeep's folders in CGO_CFLAGS and
// CGO_LDFLAGS unless they are the system's.
package main

/*
#cgo LDFLAGS: -lcukeep
#include <stdlib.h>
#include <cukeep.h>
extern void destructor(void *pointer);
*/
import "C"

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"
)

// check keeps the goroutine on its thread from the call until it has read that thread's error.
func check(call func() C.cukeep_status) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if call() != C.CUKEEP_OK {
		return errors.New(C.GoString(C.cukeep_last_error()))
	}
	return nil
}

var freed atomic.Int32

//export destructor
func destructor(pointer unsafe.Pointer) {
	C.free(pointer)
	freed.Add(1)
}

// The null runtime. Go's code is part of the program, so it needs no other.
var process C.cukeep_runtime

type Session struct {
	lock    sync.Mutex
	handle  C.cukeep_handle
	cleanup runtime.Cleanup
}

func NewSession() (*Session, error) {
	var handle C.cukeep_handle
	pointer := C.malloc(4)
	// A goroutine has no thread of its own to leave a release to, so the policy is the default.
	err := check(func() C.cukeep_status {
		return C.cukeep_handle_adopt(process, pointer, C.cukeep_destructor(C.destructor), 0, &handle)
	})
	if err != nil {
		C.free(pointer) // it is still ours
		return nil, err
	}
	session := &Session{handle: handle}
	session.cleanup = runtime.AddCleanup(session, func(id C.uint64_t) { C.cukeep_drop(id) }, handle.id)
	return session, nil
}

func (session *Session) Set(value int32) error {
	session.lock.Lock()
	defer session.lock.Unlock() // which also keeps the session reachable until the pointer has been used
	var pointer unsafe.Pointer
	err := check(func() C.cukeep_status { return C.cukeep_handle_native(session.handle, &pointer) })
	if err == nil {
		*(*int32)(pointer) = value
	}
	return err
}

func (session *Session) Close() {
	session.lock.Lock()
	defer session.lock.Unlock()
	session.cleanup.Stop()
	C.cukeep_destroy(session.handle.id)
}

func churn() error {
	for i := range int32(10_000) {
		session, err := NewSession()
		if err == nil {
			err = session.Set(i)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

var kept *Session

func run() error {
	// Go runs none of C's exit handlers. This call writes the logs and the leak report in their place.
	defer C.cukeep_runtime_shutdown(process, C.CUKEEP_SHUTDOWN_ABANDON)

	if err := churn(); err != nil {
		return err
	}
	for freed.Load() < 10_000 {
		runtime.GC()
		time.Sleep(time.Millisecond)
	}
	fmt.Println("the collector freed", freed.Load(), "sessions")

	closed, err := NewSession()
	if err != nil {
		return err
	}
	closed.Close()
	fmt.Println(closed.Set(1))

	// It exits with a live session, and with the cleanups at work on others.
	if kept, err = NewSession(); err == nil {
		err = churn()
	}
	runtime.GC()
	return err
}

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
