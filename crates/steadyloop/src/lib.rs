//! Control loops on OS threads: work queues, caches, controllers and leader election, with no async.
