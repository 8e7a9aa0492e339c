package sqlserver_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/millrace/millrace/sources/internal/sourcetest"
	"github.com/millrace/millrace/stream/change"
)

// format1 is the state after the first row of a transaction, with gaps for the server's numbers.
const format1 = `{"version":1,"last":{"commit":1798314094516248,"ordinal":1},"open":true,"kept":{"cursor":{"lsn":"0x%[1]X",` +
	`"within":{"lsn":"0x%[2]X","command":%[3]d,"sequence":"0x%[4]X","table":%[5]d,"operation":2},"commit":1798314094516248},"load plans":{},"loads":{},` +
	`"tables":[{"instance":{"name":"dbo_items","id":%[6]d,"table":%[5]d},"shape":{"name":{"schema":"dbo","table":"items"},"columns":[` +
	`{"name":"id","type":{"kind":"int32","source":"int"},"not_null":true},{"name":"name","type":{"kind":"string","source":"varchar(20)","length":20}},` +
	`{"name":"qty","type":{"kind":"int32","source":"int"}}],"key":[0],"full_before":true},"bits":[1,2,3],"after":"0x%[1]X"}]}}`

func TestFormat1ResumesInsideATransaction(t *testing.T) {
	f := newFixture(t, onDouble, items...)
	f.exec("INSERT INTO items VALUES (3, 'read', 1)", "INSERT INTO items VALUES (4, 'read', 1), (5, 'new', 1)", stopJob, "EXEC sys.sp_cdc_scan", runJob)
	var read, open, sequence []byte
	var command, table, instance int64
	err := f.db.QueryRowContext(t.Context(), `SELECT a.[__$start_lsn], b.[__$start_lsn], b.[__$command_id], b.[__$seqval], c.source_object_id, c.object_id
		FROM cdc.dbo_items_CT a JOIN cdc.dbo_items_CT b ON a.id = 3 AND b.id = 4 JOIN cdc.change_tables c ON 1 = 1`).Scan(&read, &open, &command, &sequence, &table, &instance)
	if err != nil {
		t.Fatal(err)
	}
	f.Inherit(fmt.Sprintf(format1, read, open, command, sequence, table, instance))

	sourcetest.Equal(t, f.apply(), []string{"items insert 5|new|1"})
	if got := f.Positions(); !slices.Equal(got, []change.Position{{Commit: 1798314094516248, Ordinal: 2}}) {
		t.Errorf("the change is at %v", got)
	}
}
