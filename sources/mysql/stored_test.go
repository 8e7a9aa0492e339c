package mysql_test

import (
	"fmt"
	"slices"
	"strconv"
	"testing"

	"github.com/millrace/millrace/internal/testserver/mariadb"
	"github.com/millrace/millrace/stream/change"
)

// format1 is the state after the first row of a transaction, with gaps for its commit position, the cursor and the database.
const format1 = `{"version":1,"last":{"commit":%d,"ordinal":16777216},"open":true,"kept":{"cursor":{%s},"load plans":{},"loads":{},` +
	`"tables":[{"shape":{"name":{"schema":%q,"table":"items"},"columns":[{"name":"id","type":{"kind":"int32","source":"int"},"not_null":true},` +
	`{"name":"name","type":{"kind":"string","source":"varchar(20)","length":20}},{"name":"qty","type":{"kind":"int32","source":"int"},"not_null":true}],` +
	`"key":[0],"full_before":true},"defaults":[{"value":"0"},{},{"value":"7"}]}]}}`

func TestFormat1ResumesInsideATransaction(t *testing.T) {
	t.Parallel()
	// On a shared server, another test's transaction could come between the cursor and this one's.
	f := fixtureOn(t, mariadb.Private(t), items)
	if f.db.Server.MySQL {
		t.Skip("the state is that of MariaDB")
	}
	end, server := f.db.Rows(t, "SHOW MASTER STATUS")[0], f.db.Rows(t, "SELECT @@server_id, @@gtid_binlog_pos")[0]
	offset, err := strconv.ParseUint(end[1], 10, 64)
	if err != nil {
		t.Fatal(err)
	}
	const base = 5000 // as after a change of server
	commit := base + 1<<36 + offset
	f.Inherit(fmt.Sprintf(format1, commit,
		fmt.Sprintf(`"file":%q,"offset":%d,"number":1,"server":%q,"gtids":"mariadb %s","base":%d`, end[0], offset, server[0], server[1], base), f.db.Name))

	f.want(f.apply("INSERT INTO items VALUES (3, 'read', 1), (4, 'new', 1)"), "items insert 4|new|1")
	if got := f.Positions(); !slices.Equal(got, []change.Position{{Commit: commit, Ordinal: 16777217}}) {
		t.Errorf("the change is at %v, and its transaction at %X", got, commit)
	}
}
