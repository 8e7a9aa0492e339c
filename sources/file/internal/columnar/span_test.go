package columnar

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/parquet-go/parquet-go"

	"github.com/millrace/millrace/stream/change"
)

func TestSmallRowGroupsShareASpan(t *testing.T) {
	type row struct{ Text string }
	var rows []row
	var want []string
	for i := range 25 {
		rows = append(rows, row{fmt.Sprint(i, strings.Repeat("x", 100_000))})
		want = append(want, rows[i].Text)
	}
	var content bytes.Buffer
	if err := parquet.Write(&content, rows, parquet.MaxRowsPerRowGroup(2)); err != nil {
		t.Fatal(err)
	}
	file, err := Open(bytes.NewReader(content.Bytes()), int64(content.Len()))
	if err != nil {
		t.Fatal(err)
	}
	groupBytes := file.file.Metadata().RowGroups[0].TotalByteSize
	var got []string
	var counts []int64
	for span, count := range file.Spans(groupBytes * 9 / 2) {
		counts = append(counts, count)
		err := file.Read(span, []change.Kind{change.String}, func(columns []*change.Vector) error {
			for i := range columns[0].Len() {
				got = append(got, columns[0].Text(i))
			}
			return nil
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	if !slices.Equal(counts, []int64{10, 10, 5}) || !slices.Equal(got, want) {
		t.Errorf("spans of %v rows gave %.5q", counts, got)
	}
}
