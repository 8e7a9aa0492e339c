package postgres

import (
	"fmt"
	"slices"
	"strconv"
	"testing"

	"github.com/millrace/millrace/stream/change"
)

// format1Tables is how format 1 stored the table items, with the server's numbers left to format().
const format1Tables = `{"system":"%s","publication":%s,"tables":{"%3$s":{"oid":%3$s,"name":{"schema":"public","table":"items"},"columns":[` +
	`{"name":"id","type":{"oid":23,"modifier":-1,"name":"integer"},"number":1,"stamp":%4$s},` +
	`{"name":"name","type":{"oid":1043,"modifier":24,"name":"character varying(20)"},"number":2,"stamp":%4$s}],` +
	`"key":["id"],"heaps":{"%3$s":{"file":%3$s}},"member":%5$s}}}`

func TestFormat1ResumesInsideATransaction(t *testing.T) {
	f := newFixture(t, "CREATE TABLE items (id int PRIMARY KEY, name varchar(20))")
	own := "millrace_source_" + f.Env.Bus.ID()[:8]
	f.exec(fmt.Sprintf("CREATE PUBLICATION %s FOR TABLE items WITH (publish_via_partition_root = true); COMMENT ON PUBLICATION %[1]s IS 'Made by Millrace for %[1]s'", own),
		"SELECT pg_create_logical_replication_slot('"+own+"', 'pgoutput')", "INSERT INTO items VALUES (1, 'read')")
	read := f.db.Value(t, "SELECT pg_current_wal_lsn() - '0/0'")
	f.exec("INSERT INTO items VALUES (2, 'read'), (3, 'new')")
	// A Begin message has the place of its commit in the bytes 2 to 9.
	commit, err := strconv.ParseUint(f.db.Value(t, fmt.Sprintf(`SELECT max(encode(substr(data, 2, 8), 'hex'))
		FROM pg_logical_slot_peek_binary_changes('%s', NULL, NULL, 'proto_version', '1', 'publication_names', '%[1]s') WHERE get_byte(data, 0) = ascii('B')`, own)), 16, 64)
	if err != nil {
		t.Fatal(err)
	}
	f.InheritShelved("k3ytq", f.db.Value(t, "SELECT format('"+format1Tables+`', system_identifier, prpubid, prrelid, a.xmin, r.oid)
		FROM pg_control_system(), pg_publication_rel r JOIN pg_attribute a ON attrelid = prrelid AND attnum = 1`))
	f.Inherit(fmt.Sprintf(`{"version":1,"last":{"commit":%d,"ordinal":1},"open":true,`+
		`"kept":{"cursor":{"lsn":%s,"era":"mxzp2cz7htcvasmq"},"load plans":{},"loads":{}},"shelved":{"tables":{"id":"k3ytq","parts":1}}}`, commit, read))

	f.want(f.drain(), "public.items insert 3|new")
	if got := f.Positions(); !slices.Equal(got, []change.Position{{Commit: commit, Ordinal: 2}}) {
		t.Errorf("the change is at %v, and its transaction at %X", got, commit)
	}
}
