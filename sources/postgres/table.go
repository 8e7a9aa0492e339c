package postgres

import (
	"slices"
	"strings"

	pg "github.com/millrace/millrace/internal/postgres"
	"github.com/millrace/millrace/sources/internal/pgtext"
	"github.com/millrace/millrace/stream/change"
)

// The values of pg_class.relreplident that matter here.
const (
	identityFull    = "f"
	identityNothing = "n"
)

// table is what the source remembers of a table, to notice how it changes.
type table struct {
	OID     uint32      `json:"oid"`
	Name    change.Name `json:"name"`
	Columns []column    `json:"columns"`
	Key     []string    `json:"key,omitempty"`
	// Generated names the columns that are left out of Columns, as the log does not carry them.
	Generated []string `json:"generated,omitempty"`
	// Full is true under REPLICA IDENTITY FULL.
	Full        bool `json:"full,omitempty"`
	Partitioned bool `json:"partitioned,omitempty"`
	// Heaps holds the table's storage by OID: itself, or its leaf partitions.
	Heaps map[uint32]heap `json:"heaps,omitempty"`
	// Member is the OID of the table's entry in the publication. It changes if the
	// table was left out for a while.
	Member uint32 `json:"member,omitempty"`
	// Assumed is where this shape was read, if the log is read from earlier and has
	// shown none yet. A first shape from before there is no schema change.
	Assumed lsn `json:"assumed,omitempty"`
}

type column struct {
	Name string      `json:"name"`
	Type pgtext.Type `json:"type"`
	// Number is the attnum, which survives a rename; 0 if unknown.
	Number int16 `json:"number"`
	// Stamp is the transaction that last altered the column.
	Stamp uint32 `json:"stamp"`
}

type heap struct {
	// File changes with TRUNCATE and with every rewrite.
	File uint32 `json:"file"`
	// Attached is the transaction that made it a partition.
	Attached uint32 `json:"attached,omitempty"`
}

// shape returns the table as the stream carries it. Only key columns are NOT
// NULL there, because the log does not tell when that constraint is dropped.
func (t *table) shape() *change.Table {
	shape := &change.Table{Name: t.Name, FullBefore: t.Full}
	for _, c := range t.Columns {
		shape.Columns = append(shape.Columns, change.Column{Name: c.Name, Type: c.Type.Model(), NotNull: slices.Contains(t.Key, c.Name)})
	}
	for _, name := range t.Key {
		shape.Key = append(shape.Key, shape.Index(name))
	}
	return shape
}

func (t *table) named(name string) *column {
	return t.find(func(c column) bool { return c.Name == name })
}

func (t *table) numbered(number int16) *column {
	return t.find(func(c column) bool { return c.Number == number && number != 0 })
}

func (t *table) find(match func(column) bool) *column {
	if i := slices.IndexFunc(t.Columns, match); i >= 0 {
		return &t.Columns[i]
	}
	return nil
}

// sameDefinition reports whether no DDL lies between both, storage aside.
func (t *table) sameDefinition(o *table) bool {
	return t.OID == o.OID && t.Name == o.Name && t.Full == o.Full && t.Member == o.Member &&
		slices.Equal(t.Columns, o.Columns) && slices.Equal(t.Key, o.Key)
}

// relation returns the table's name for FROM and LOCK. Children by inheritance
// are tables of their own; partitions are not.
func (t *table) relation() string {
	if t.Partitioned {
		return quoteTable(t.Name)
	}
	return "ONLY " + quoteTable(t.Name)
}

func (t *table) selectAll() string {
	names := make([]string, len(t.Columns))
	for i, c := range t.Columns {
		names[i] = c.Name
	}
	return "SELECT " + quoteColumns(names) + " FROM " + t.relation()
}

func (t *table) decoders() []*pgtext.Decoder {
	decoders := make([]*pgtext.Decoder, len(t.Columns))
	for i, c := range t.Columns {
		decoders[i] = pgtext.NewDecoder(c.Type)
	}
	return decoders
}

func quoteTable(name change.Name) string { return pg.QuoteName(name.Schema, name.Table) }

func quoteColumns(names []string) string {
	return joinQuoted(names, func(name string) string { return pg.QuoteName(name) })
}

func joinQuoted[T any](items []T, quote func(T) string) string {
	quoted := make([]string, len(items))
	for i, item := range items {
		quoted[i] = quote(item)
	}
	return strings.Join(quoted, ", ")
}
