package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/testserver/millrace"
	"github.com/millrace/millrace/internal/testserver/postgres"
)

// job is a bulk source of the table t, and a sink whose pre-SQL fails while its gate is shut.
type job struct {
	*millrace.Project
	t      *testing.T
	target *postgres.Database
	// supply makes id the source's only row.
	supply func(id int)
}

func newJob(t *testing.T, source, options string) job {
	t.Helper()
	j := job{t: t, target: postgres.New(t)}
	j.target.Exec(t, "CREATE TABLE gate ()")
	sink := fmt.Sprintf("  w: {type: postgres, from: in, url: %q, pre_sql: 'SELECT FROM gate', %s}\n", j.target.URL, options)
	if source == "file" {
		j.Project = fed(t, "{type: file, path: t.csv, settle: 1ms}", sink)
		j.supply = func(id int) { j.Write("t.csv", fmt.Sprint("id\n", id, "\n")) }
	} else {
		db := postgres.New(t)
		j.Project = fed(t, fmt.Sprintf("{type: sql, url: %q, table: t}", db.URL), sink)
		j.supply = func(id int) { db.Exec(t, fmt.Sprint("DROP TABLE IF EXISTS t; CREATE TABLE t AS SELECT ", id, " id")) }
	}
	j.supply(1)
	return j
}

// failAtTheSink runs the job, which leaves its whole load in the stream.
func (j job) failAtTheSink() {
	j.t.Helper()
	j.target.Exec(j.t, "DROP TABLE gate")
	j.Fail(1, says("gate"), "run", "--drain", cfg)
	j.target.Exec(j.t, "CREATE TABLE gate ()")
}

// drain runs the job to its end, and returns the target's rows and whether the run said that it read none.
func (j job) drain() string {
	j.t.Helper()
	result := j.Try("run", "--drain", cfg)
	if result.Status != 0 {
		j.t.Fatal(result.Stderr)
	}
	return fmt.Sprint(j.rows(), " ", strings.Contains(result.Stderr, "run again for a new load"))
}

func (j job) rows() string {
	return j.target.Value(j.t, "SELECT string_agg(id::text, ',' ORDER BY id) FROM t")
}

func TestARetriedJobAddsItsRowsOnce(t *testing.T) {
	t.Parallel()
	for _, source := range []string{"file", "sql"} {
		t.Run(source, func(t *testing.T) {
			t.Parallel()
			j := newJob(t, source, "mode: append")
			j.failAtTheSink()
			j.failAtTheSink()
			want(t, j.drain(), "1 true")
			want(t, j.drain(), "1,1 false")
		})
	}
}

func TestARetriedJobReadsAfresh(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ source, options, rows string }{
		"where a load replaces the rows": {"sql", "mode: merge", "2"},
		"where the files are others":     {"file", "mode: append", "1,2"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			j := newJob(t, c.source, c.options)
			j.failAtTheSink()
			j.supply(2)
			want(t, j.drain(), c.rows+" false")
		})
	}
}

func TestAJobThatFailedBeforeItsLoadStillLoads(t *testing.T) {
	t.Parallel()
	j := newJob(t, "file", "mode: append")
	want(t, j.drain(), "1 false")
	path := filepath.Join(j.Dir, "t.csv")
	move := func(from, to string) {
		if err := os.Rename(from, to); err != nil {
			t.Fatal(err)
		}
	}
	move(path, path+".away")
	j.Fail(1, says("t.csv"), "run", "--drain", cfg)
	move(path+".away", path)
	want(t, j.drain(), "1,1 false")
}

func TestARunWithoutDrainEndsAFailedJob(t *testing.T) {
	t.Parallel()
	j := newJob(t, "sql", "mode: append")
	j.failAtTheSink()
	node := j.Start("run", cfg)
	millrace.Eventually(t, "the stored load is applied", func() bool {
		_, err := j.target.Try("SELECT FROM t")
		return err == nil
	})
	node.Stop()
	j.supply(2)
	want(t, j.drain(), "1,2 false")
}
