package debezium

import (
	"fmt"
	"slices"
	"testing"

	"github.com/millrace/millrace/stream/change"
)

// format1 is the state after the three events of the test, with a gap for their file. It has hashes of the last line and of the last two events.
const format1 = `{"version":1,"last":{"commit":2,"ordinal":2},"kept":{"intake":{"started":true,` +
	`"cursor":{"inlet":%q,"at":1505,"proof":9462722334326758503,"length":502,"line":3},"taken":3,"commit":2,` +
	`"lanes":{"n/D":{"high":"000000000000000000000020","clock":20000000,"count":2,"first":16982148174877870775,"recent":[16982148174877870775,17088110209965940519]}}},` +
	`"tables":[{"shape":{"name":{"schema":"S","table":"ITEMS"},"columns":[{"name":"id","type":{"kind":"int32"},"not_null":true},{"name":"name","type":{"kind":"string"}}],"key":[0]},` +
	`"name":{"schema":"S","table":"ITEMS"}}]}}`

func TestFormat1ResumesAndKnowsAReplay(t *testing.T) {
	t.Parallel()
	f := open(t, Config{})
	line := func(id, commit, scn int) string { return wrap(itemFields, insert(id, oracle(commit, scn))) }
	taken := []string{line(1, 10, 9), line(2, 20, 18), line(3, 20, 19)}
	appendLines(t, f.path, taken...)
	f.Inherit(fmt.Sprintf(format1, f.path))

	f.send(append(taken, line(4, 30, 29))...)
	f.want("insert 4|a")
	if got := f.Positions(); !slices.Equal(got, []change.Position{{Commit: 3, Ordinal: 1}}) {
		t.Errorf("the change is at %v", got)
	}
}
