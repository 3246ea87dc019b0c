// The benchmark's work on client-go and controller-runtime. Run as `peer WORK [WORKERS]`.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	runtimelog "sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"
)

const (
	queueKeys     = 1_000_000
	reconcileKeys = 300_000
	wakes         = 2000
)

func main() {
	workers := 1
	if len(os.Args) > 2 {
		workers = must(strconv.Atoi(os.Args[2]))
	}
	switch os.Args[1] {
	case "queue":
		queueLoop(queueKeys, workers)
	case "bare-loop":
		queueLoop(reconcileKeys, workers)
	case "reconcile":
		reconciles(workers)
	case "delayed":
		delayed()
	case "wake":
		wake()
	default:
		log.Fatalf("unknown work %q", os.Args[1])
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func distinctKeys(count int) []string {
	keys := make([]string, count)
	for number := range keys {
		keys[number] = fmt.Sprintf("default/object-%d", number)
	}
	return keys
}

// The queue has no name, which turns its metrics off: that is its fastest form.
func newQueue() workqueue.TypedRateLimitingInterface[string] {
	return workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[string]())
}

func queueLoop(count, workers int) {
	keys, queue := distinctKeys(count), newQueue()
	var total atomic.Int64
	var running sync.WaitGroup
	for range workers {
		running.Go(func() {
			var done int64
			for key, ended := queue.Get(); !ended; key, ended = queue.Get() {
				done++
				queue.Forget(key)
				queue.Done(key)
			}
			total.Add(done)
		})
	}
	start := time.Now()
	for _, key := range keys {
		queue.Add(key)
	}
	queue.ShutDown()
	running.Wait()
	if total.Load() != int64(count) {
		log.Fatalf("%d of %d keys were taken", total.Load(), count)
	}
	fmt.Println("rate", float64(count)/time.Since(start).Seconds()/1e6)
}

func reconciles(workers int) {
	runtimelog.SetLogger(logr.Discard())
	keys, events := distinctKeys(reconcileKeys), make(chan event.TypedGenericEvent[string], 1024)
	var count atomic.Int64
	first, finished := make(chan struct{}), make(chan struct{})
	reconciler := reconcile.TypedFunc[string](func(context.Context, string) (reconcile.Result, error) {
		switch count.Add(1) {
		case 1:
			close(first)
		case reconcileKeys + 1:
			close(finished)
		}
		return reconcile.Result{}, nil
	})
	noop := must(controller.NewTypedUnmanaged("noop", controller.TypedOptions[string]{
		Reconciler:              reconciler,
		MaxConcurrentReconciles: workers,
		LogConstructor:          func(*string) logr.Logger { return logr.Discard() },
	}))
	enqueue := func(_ context.Context, e event.TypedGenericEvent[string], queue workqueue.TypedRateLimitingInterface[string]) {
		queue.Add(e.Object)
	}
	must(0, noop.Watch(source.TypedChannel(events, handler.TypedFuncs[string, string]{GenericFunc: enqueue})))
	go func() { must(0, noop.Start(context.Background())) }()
	events <- event.TypedGenericEvent[string]{Object: "started"}
	<-first

	start := time.Now()
	for _, key := range keys {
		events <- event.TypedGenericEvent[string]{Object: key}
	}
	<-finished
	fmt.Println("rate", reconcileKeys/time.Since(start).Seconds()/1e6)
}

func liveHeap() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

func delayed() {
	keys, queue := distinctKeys(queueKeys), newQueue()
	before, start := liveHeap(), time.Now()
	for number, key := range keys {
		queue.AddAfter(key, time.Hour+time.Duration(number*7919%60_000)*time.Millisecond)
	}
	// Delays pass through one channel, so this key comes out once all the others are in.
	queue.AddAfter("last", time.Microsecond)
	if key, _ := queue.Get(); key != "last" {
		log.Fatalf("%q was not delayed", key)
	}
	fmt.Println("time", float64(time.Since(start).Nanoseconds())/queueKeys)
	fmt.Println("memory", (liveHeap()-before)/queueKeys)
	runtime.KeepAlive(keys)
	runtime.KeepAlive(queue)
}

func wake() {
	queue, woke := newQueue(), make(chan time.Time, 1)
	go func() {
		for key, ended := queue.Get(); !ended; key, ended = queue.Get() {
			now := time.Now()
			queue.Done(key)
			woke <- now
		}
	}()
	waits := make([]time.Duration, wakes)
	for round := range waits {
		time.Sleep(500 * time.Microsecond)
		start := time.Now()
		queue.Add("key")
		waits[round] = (<-woke).Sub(start)
	}
	slices.Sort(waits)
	fmt.Println("latency", float64(waits[wakes/2].Nanoseconds())/1e3)
}
