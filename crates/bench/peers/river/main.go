// River's side of `cargo xtask durable bench`.
//
//	river drain URL JOBS     prints the seconds from the start until every job's outcome is stored
//	river latency URL JOBS   prints, for each job, the microseconds from its insert to its start
//
// The lines "began" and "ended" mark the span whose CPU time counts.
package main

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"os"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"
)

// The same as in the Rust contestant.
const insertGap = 10 * time.Millisecond

type emptyArgs struct {
	Number int `json:"number"`
}

func (emptyArgs) Kind() string { return "empty" }

type start struct {
	number int
	at     time.Time
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	ctx := context.Background()
	measure, jobs := os.Args[1], must(strconv.Atoi(os.Args[3]))
	pool := must(pgxpool.New(ctx, os.Args[2]))
	driver := riverpgxv5.New(pool)
	logger := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
	migrator := must(rivermigrate.New(driver, &rivermigrate.Config{Logger: logger}))
	must(migrator.Migrate(ctx, rivermigrate.DirectionUp, nil))

	starts := make(chan start, jobs)
	workers := river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(func(_ context.Context, job *river.Job[emptyArgs]) error {
		starts <- start{job.Args.Number, time.Now()}
		return nil
	}))
	client := must(river.NewClient(driver, &river.Config{
		FetchCooldown: time.Millisecond,
		Logger:        logger,
		Queues:        map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: 2000}},
		Workers:       workers,
	}))
	if measure == "drain" {
		drain(ctx, client, pool, jobs, starts)
	} else {
		latency(ctx, client, jobs, starts)
	}
}

func drain(ctx context.Context, client *river.Client[pgx.Tx], pool *pgxpool.Pool, jobs int, starts chan start) {
	all := make([]river.InsertManyParams, jobs)
	for number := range all {
		all[number].Args = emptyArgs{number}
	}
	must(client.InsertManyFast(ctx, all))
	must(pool.Exec(ctx, "VACUUM ANALYZE"))
	must(pool.Exec(ctx, "CHECKPOINT"))

	fmt.Println("began")
	began := time.Now()
	check(client.Start(ctx))
	for range jobs {
		<-starts
	}
	// It stores the outcomes that are left.
	check(client.Stop(ctx))
	took := time.Since(began)
	fmt.Println("ended")

	var completed int
	check(pool.QueryRow(ctx, "SELECT count(*) FROM river_job WHERE state = 'completed'").Scan(&completed))
	if completed != jobs {
		log.Fatalf("only %d jobs are stored as completed", completed)
	}
	fmt.Println(took.Seconds())
}

func latency(ctx context.Context, client *river.Client[pgx.Tx], jobs int, starts chan start) {
	check(client.Start(ctx))
	time.Sleep(time.Second)
	inserted := make([]time.Time, jobs)
	for number := range inserted {
		inserted[number] = time.Now()
		must(client.Insert(ctx, emptyArgs{number}, nil))
		time.Sleep(insertGap)
	}
	for range jobs {
		start := <-starts
		fmt.Println(start.at.Sub(inserted[start.number]).Microseconds())
	}
	check(client.Stop(ctx))
}
