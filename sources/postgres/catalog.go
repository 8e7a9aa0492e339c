package postgres

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/millrace/millrace/sources/internal/pgtext"
	"github.com/millrace/millrace/stream/change"
)

// catalog is the database's tables at one moment.
type catalog struct {
	// tables are those that the config selects, in order of name.
	tables []*found
	byOID  map[uint32]*found
	// names has every table, selected or not.
	names map[uint32]change.Name
}

// found is a table as the catalog shows it.
type found struct {
	table
	// Identity is the relreplident.
	Identity  string
	Published bool
	// Narrowed is true if the publication has a row filter or column list for it.
	Narrowed        bool
	Owned, Readable bool
	HasPolicies     bool
	User            string
	Leaves          []leaf
	// Defaults holds, by column number, the value of the rows that are older than the column.
	Defaults map[int16]string
}

// leaf is a table that has storage.
type leaf struct {
	heap
	OID      uint32
	Name     change.Name
	Identity string
	Key      []string
	// Logged is false for unlogged and foreign tables.
	Logged   bool
	Readable bool
	// BornAttached is true if it was created in the transaction that attached it.
	BornAttached bool
	// Defaulted lists the columns that have a value for older rows.
	Defaulted []string
	Rows      float64
}

const listTables = `SELECT c.oid, n.nspname, c.relname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
	WHERE c.relkind IN ('r', 'p') AND NOT c.relispartition AND n.nspname !~ '^(pg_|information_schema$)' ORDER BY 2, 3`

// keySQL gives the key of the pg_class row c. A deferrable key is none: two rows may share it for a while.
const keySQL = `(SELECT json_agg(a.attname ORDER BY k.place)
	FROM pg_index x, unnest(x.indkey::int2[]) WITH ORDINALITY k(number, place), pg_attribute a
	WHERE x.indrelid = c.oid AND x.indisvalid AND x.indimmediate AND k.place <= x.indnkeyatts
		AND CASE c.relreplident WHEN 'i' THEN x.indisreplident ELSE x.indisprimary END
		AND a.attrelid = c.oid AND a.attnum = k.number)`

const attributesSQL = `FROM pg_attribute a WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped`

// describeTables reads catalog tables, not functions such as pg_partition_tree,
// so that it is true of the transaction's snapshot.
var describeTables = `SELECT json_build_object(
	'oid', c.oid::int8, 'name', json_build_object('schema', n.nspname, 'table', c.relname),
	'partitioned', c.relkind = 'p', 'identity', c.relreplident, 'key', ` + keySQL + `,
	'columns', (SELECT json_agg(json_build_object('name', a.attname, 'number', a.attnum, 'stamp', a.xmin::text::int8,
		'type', ` + pgtext.TypeSQL("a.atttypid", "a.atttypmod") + `) ORDER BY a.attnum) ` + attributesSQL + ` AND a.attgenerated = ''),
	'generated', (SELECT json_agg(a.attname ORDER BY a.attnum) ` + attributesSQL + ` AND a.attgenerated <> ''),
	'defaults', (SELECT json_object_agg(a.attnum, array_to_string(a.attmissingval, '')) ` + attributesSQL + ` AND a.atthasmissing),
	'member', m.oid::int8,
	'published', m.oid IS NOT NULL OR (n.nspname, c.relname) IN (SELECT schemaname, tablename FROM pg_publication_tables WHERE pubname = $2),
	'narrowed', coalesce(to_jsonb(m) ->> 'prqual', to_jsonb(m) ->> 'prattrs') IS NOT NULL,
	'owned', pg_has_role(c.relowner, 'USAGE'), 'user', current_user, 'haspolicies', c.relrowsecurity AND row_security_active(c.oid),
	'readable', has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT'),
	'leaves', (WITH RECURSIVE tree(oid, attached, born) AS (
			SELECT c.oid, 0::int8, true
			UNION ALL SELECT p.oid, i.xmin::text::int8, tree.born AND i.xmin = (SELECT t.xmin FROM pg_type t WHERE t.oid = p.reltype)
			FROM tree JOIN pg_inherits i ON i.inhparent = tree.oid JOIN pg_class p ON p.oid = i.inhrelid AND p.relispartition)
		SELECT json_agg(json_build_object('oid', c.oid::int8, 'name', json_build_object('schema', n.nspname, 'table', c.relname),
			'file', c.relfilenode::int8, 'attached', tree.attached, 'bornattached', tree.born, 'rows', c.reltuples,
			'identity', c.relreplident, 'key', ` + keySQL + `, 'logged', c.relkind = 'r' AND c.relpersistence = 'p',
			'readable', has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT'),
			'defaulted', (SELECT json_agg(a.attname) ` + attributesSQL + ` AND a.atthasmissing)))
		FROM tree JOIN pg_class c ON c.oid = tree.oid AND c.relkind <> 'p' JOIN pg_namespace n ON n.oid = c.relnamespace))
	FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
	LEFT JOIN pg_publication_rel m ON m.prrelid = c.oid AND m.prpubid = (SELECT oid FROM pg_publication WHERE pubname = $2)
	WHERE c.oid = ANY ($1) ORDER BY n.nspname, c.relname`

func (s *Source) selects(name change.Name) bool {
	const own = "_millrace"
	return (len(s.config.Tables) == 0 || s.config.Tables.Match(name)) && !s.config.ExcludedTables.Match(name) &&
		!strings.HasPrefix(name.Table, own) && !strings.HasPrefix(name.Schema, own)
}

func (s *Source) readCatalog(ctx context.Context, conn *pgx.Conn, publication string) (*catalog, error) {
	c := &catalog{byOID: map[uint32]*found{}, names: map[uint32]change.Name{}}
	var oid uint32
	var name change.Name
	var selected []uint32
	rows, _ := conn.Query(ctx, listTables)
	_, err := pgx.ForEachRow(rows, []any{&oid, &name.Schema, &name.Table}, func() error {
		if c.names[oid] = name; s.selects(name) {
			selected = append(selected, oid)
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("list tables: %w", err)
	}
	if c.tables, err = describe(ctx, conn, publication, selected...); err != nil {
		return nil, err
	}
	for _, f := range c.tables {
		c.byOID[f.OID] = f
	}
	return c, nil
}

func describe(ctx context.Context, conn *pgx.Conn, publication string, oids ...uint32) ([]*found, error) {
	rows, _ := conn.Query(ctx, describeTables, oids, publication)
	tables, err := pgx.CollectRows(rows, pgx.RowToAddrOf[found])
	if err != nil {
		return nil, fmt.Errorf("describe tables: %w", err)
	}
	for _, f := range tables {
		f.Full, f.Heaps = f.Identity == identityFull, map[uint32]heap{}
		for _, l := range f.Leaves {
			f.Heaps[l.OID] = l.heap
		}
		if slices.ContainsFunc(f.Key, func(name string) bool { return f.named(name) == nil }) {
			f.Key = nil // a generated column, which the log does not carry
		}
	}
	return tables, nil
}

func (c *catalog) named(name change.Name) *found {
	if i := slices.IndexFunc(c.tables, func(f *found) bool { return f.Name == name }); i >= 0 {
		return c.tables[i]
	}
	return nil
}
