package postgres

import (
	"strings"
	"testing"

	"github.com/millrace/millrace/stream/change"
)

// Each step is tried twice: announced by the change that follows it in the log,
// and found in the catalog with no change to follow.
func TestColumnChanges(t *testing.T) {
	steps := []struct {
		alter string
		load  bool
	}{
		{"ADD plain text", false},
		{"ADD five int NOT NULL DEFAULT 5, ADD word text DEFAULT 'a,\"b\"'", false},
		{"ALTER five SET DEFAULT 6", false},
		{"ADD volatile int DEFAULT (random() * 1e6)::int", true},
		{"ALTER v TYPE varchar(20)", false},
		{"RENAME v TO w", false},
		{"RENAME id TO key", false},
		{"DROP plain", false},
		{"ALTER five TYPE bigint", true},
		{"ALTER five TYPE bigint USING five + 1", true},
		{"DROP volatile, ADD volatile int", true},
		{"RENAME w TO swap; ALTER TABLE t RENAME word TO w; ALTER TABLE t RENAME swap TO word", true},
		{"REPLICA IDENTITY FULL", false},
		{"DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (five, key)", true},
	}
	for name, follow := range map[string]string{"by log": "INSERT INTO t DEFAULT VALUES", "by catalog": "SELECT"} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, "CREATE TABLE t (id serial PRIMARY KEY, v varchar(5))", "INSERT INTO t (v) VALUES ('a'), ('b')")
			f.drain()
			for _, step := range steps {
				t.Log(step.alter)
				events := f.drain("ALTER TABLE t "+step.alter, follow)
				f.equal("t")
				if loaded := strings.Contains(strings.Join(events, "\n"), "load begin"); loaded != step.load {
					t.Errorf("%s: loaded again: %v; events %q", step.alter, loaded, events)
				}
				if planned, err := f.source().Tables(t.Context()); err != nil || !planned[0].Equal(f.Shape(public("t"))) {
					t.Fatalf("%s: the stream has %v, the catalog %v (%v)", step.alter, f.Shape(public("t")), planned, err)
				}
			}
		})
	}
}

func TestAddedColumnsCarryTheirValue(t *testing.T) {
	f := newFixture(t, "CREATE TABLE t (id int PRIMARY KEY)", "INSERT INTO t VALUES (1)")
	f.drain()
	f.drain(`ALTER TABLE t ADD a bool DEFAULT true, ADD b bytea DEFAULT '\x01', ADD c int[] DEFAULT '{1,2}', ADD d text DEFAULT '',
		ADD e timestamptz DEFAULT '2024-01-01 01:00+01'`)
	f.want(f.Rows(public("t")), "1|true|01|[1,2]||2024-01-01 00:00:00")
}

func TestAColumnThatStopsBeingGeneratedBringsItsValues(t *testing.T) {
	f := newFixture(t, "CREATE TABLE t (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (id * 2) STORED)", "INSERT INTO t VALUES (1)")
	f.drain()
	f.drain("ALTER TABLE t ALTER twice DROP EXPRESSION")
	f.want(f.Rows(public("t")), "1|2")
	f.drain("ALTER TABLE t ADD thrice int GENERATED ALWAYS AS (id * 3) STORED")
	f.drain("ALTER TABLE t ALTER thrice DROP EXPRESSION", "INSERT INTO t VALUES (2, 0, 0)")
	f.want(f.Rows(public("t")), "1|2|3", "2|0|0")
}

func TestBacklogWithLayoutsThatAreLongPast(t *testing.T) {
	f := newFixture(t, "CREATE TABLE t (id int PRIMARY KEY, v text)", "INSERT INTO t VALUES (1, 'a')")
	f.drain()
	f.want(f.drain("ALTER TABLE t ADD b int DEFAULT 5", "INSERT INTO t VALUES (2, 'b', 6)", "ALTER TABLE t ADD c int", "INSERT INTO t VALUES (3, 'c', 7, 8)"),
		"public.t schema id,v,b", "public.t insert 2|b|6", "public.t schema id,v,b,c", "public.t insert 3|c|7|8")
	f.equal("t")
	f.drain("ALTER TABLE t ADD gone date DEFAULT '2024-01-01'", "UPDATE t SET c = 0", "ALTER TABLE t DROP gone, DROP v", "UPDATE t SET c = 1 WHERE id = 1",
		"ALTER TABLE t ADD r int DEFAULT (random() * 1e6)::int", "ALTER TABLE t ALTER r DROP DEFAULT", "DELETE FROM t WHERE id = 2")
	f.equal("t")
	f.want(f.drain("VACUUM FULL t", "TRUNCATE t"), "public.t truncate")
}

func TestTablesComeAndGo(t *testing.T) {
	f := newFixture(t, "CREATE TABLE a (id int PRIMARY KEY)", "CREATE TABLE b (id int PRIMARY KEY)", "INSERT INTO a VALUES (1); INSERT INTO b VALUES (2)",
		"CREATE TABLE _millrace_state (id int)")
	f.config.Tables = patterns(t, "public.a")
	f.want(f.drain(), "public.a load begin", "public.a load end")
	f.config.Tables = patterns(t, "public.%")
	f.want(f.drain("INSERT INTO a VALUES (3); INSERT INTO b VALUES (4)"), "public.a insert 3", "public.b load begin", "public.b load end")

	f.want(f.drain("ALTER TABLE b RENAME TO c", "INSERT INTO c VALUES (5)"), "public.c schema id", "public.c insert 5")
	f.equal("c")
	f.drain("CREATE TABLE fresh AS SELECT 9 AS id; ALTER TABLE fresh ADD PRIMARY KEY (id)")
	f.drain("ALTER TABLE c RENAME TO former; ALTER TABLE fresh RENAME TO c", "INSERT INTO c VALUES (10)", "INSERT INTO former VALUES (11)")
	f.equal("c", "former")
	f.want(f.drain("INSERT INTO former VALUES (12)", "DROP TABLE former"), "public.former insert 12", "public.former dropped")
	f.want(f.drain("DROP TABLE c; CREATE TABLE c (id int PRIMARY KEY); INSERT INTO c VALUES (13)"), "public.c load begin", "public.c load end")
	f.equal("c")

	f.config.ExcludedTables = patterns(t, "c")
	f.want(f.drain("INSERT INTO c VALUES (14)"))
	if got := f.db.Value(t, "SELECT string_agg(tablename, ',') FROM pg_publication_tables"); got != "a" {
		t.Errorf("the publication has %s", got)
	}
	f.config.ExcludedTables = nil
	f.drain("ALTER PUBLICATION "+f.slot()+" DROP TABLE a", "INSERT INTO a VALUES (15)")
	f.equal("a", "c")
}

func TestNewTablesWhileFollowing(t *testing.T) {
	f := newFixture(t, "CREATE TABLE a (id int PRIMARY KEY)")
	run := f.follow()
	run.Await("the load ended", func() bool { return len(f.Ended()) == 1 })
	f.exec("CREATE TABLE keyless AS SELECT 1 AS n", "CREATE TABLE b (id int PRIMARY KEY); INSERT INTO b VALUES (1)")
	f.awaitEqual(run, "b")
	f.exec("UPDATE keyless SET n = 2", "INSERT INTO b VALUES (2)") // the application is not broken
	f.awaitEqual(run, "b")
	if !strings.Contains(f.Logged(), "REPLICA IDENTITY FULL") || f.Shape(public("keyless")) != nil {
		t.Errorf("the table with no identity should be reported and passed over: %s", f.Logged())
	}
	f.exec("ALTER TABLE keyless REPLICA IDENTITY FULL")
	f.awaitEqual(run, "keyless")
	f.exec("ALTER TABLE b ADD n int DEFAULT 5; INSERT INTO b VALUES (3, 6)")
	f.awaitEqual(run, "b")

	f.exec("ALTER TABLE b DROP CONSTRAINT b_pkey")
	run.Await("the table left the publication", func() bool {
		_, err := f.db.Try("UPDATE b SET n = 7")
		return err == nil
	})
	f.exec("ALTER TABLE b ADD PRIMARY KEY (id)")
	f.awaitEqual(run, "b")
}

func TestPartitionedTable(t *testing.T) {
	f := newFixture(t, "CREATE TABLE t (id int PRIMARY KEY, v text) PARTITION BY RANGE (id)",
		"CREATE TABLE t1 PARTITION OF t FOR VALUES FROM (0) TO (1000)",
		"CREATE TABLE t2 (v text, id int NOT NULL); ALTER TABLE t ATTACH PARTITION t2 FOR VALUES FROM (1000) TO (2000)",
		"INSERT INTO t SELECT i, 'v' || i FROM generate_series(1, 1500) i")
	f.config.ChunkSize = 16 << 10
	f.want(f.drain(), "public.t load begin", "public.t load end")
	f.want(f.drain("UPDATE t SET id = 1600 WHERE id = 1", "CREATE TABLE t3 PARTITION OF t FOR VALUES FROM (2000) TO (3000)", "INSERT INTO t VALUES (2000, 'new')", "ALTER TABLE t ADD n int"),
		"public.t delete 1|~", "public.t insert 1600|v1", "public.t insert 2000|new", "public.t schema id,v,n")
	f.equal("t")
	// The log shows none of these.
	for _, sql := range []string{
		"TRUNCATE t1", "ALTER TABLE t ADD five int DEFAULT 5", "DROP TABLE t3",
		"CREATE TABLE t4 (LIKE t); INSERT INTO t4 VALUES (4000, 'attached'); ALTER TABLE t ATTACH PARTITION t4 FOR VALUES FROM (4000) TO (5000)",
	} {
		f.drain(sql)
		f.equal("t")
	}
	if f.Shape(change.Name{Schema: "public", Table: "t2"}) != nil {
		t.Error("a partition came under its own name")
	}
}
