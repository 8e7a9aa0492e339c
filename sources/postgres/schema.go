package postgres

import (
	"cmp"
	"context"
	"slices"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/millrace/millrace/sources/internal/pgtext"
	"github.com/millrace/millrace/stream/change"
)

// adopt follows a table to the layout that the log shows for it. The log gives
// only names and types; the rest comes from a catalog that may be further on.
func (r *run) adopt(ctx context.Context, old *table, l *layout, origin change.Origin) error {
	if l.describes(old) {
		if old.Assumed != 0 {
			old.Assumed = 0
			r.memory.Touch()
		}
		return nil
	}
	now, err := r.latest(ctx, old.OID)
	if err != nil {
		return err
	}
	next := *old
	next.Name, next.Full, next.Assumed = l.name, l.full, 0
	if l.describes(&now.table) {
		next.Columns, next.Key, next.Generated = now.Columns, now.Key, now.Generated
		if !old.Partitioned {
			next.Heaps = now.Heaps
		}
	} else if err := r.infer(ctx, &next, old, l, now); err != nil {
		return err
	}
	return r.evolve(ctx, old, &next, now, origin, "")
}

// latest returns the table in the newest catalog that may be used; it is empty
// if the table is gone. In a round that is the snapshot's, which the loads will read.
func (r *run) latest(ctx context.Context, oid uint32) (*found, error) {
	if r.round != nil {
		return cmp.Or(r.round.catalog.byOID[oid], &found{}), nil
	}
	tables, err := describe(ctx, r.control, r.names.publication, oid)
	return cmp.Or(append(tables, &found{})...), err
}

// infer sets the columns and key of a layout that the table no longer has.
func (r *run) infer(ctx context.Context, next, old *table, l *layout, now *found) error {
	next.Columns, next.Key = nil, nil
	for _, f := range l.fields {
		c := *cmp.Or(old.named(f.name), now.named(f.name), &column{Name: f.name})
		if !f.hasType(c.Type) {
			var err error
			if c.Type, err = pgtext.Describe(ctx, r.control, f.typeOID, f.modifier); err != nil {
				return err
			}
		}
		next.Columns = append(next.Columns, c)
	}
	for _, name := range old.Key {
		if c := cmp.Or(next.named(name), next.numbered(old.named(name).Number)); c != nil {
			next.Key = append(next.Key, c.Name)
		}
	}
	if len(next.Key) != len(old.Key) {
		next.Key = nil
	}
	if !l.hasKey(next.Key) {
		next.Key = l.identity()
	}
	return nil
}

// evolve replaces old by next in memory, announces the difference, and queues a
// load if rows may have changed unseen: for the given cause, or one that it finds.
func (r *run) evolve(ctx context.Context, old, next *table, now *found, origin change.Origin, cause string) error {
	if next.Name != old.Name {
		// Tables that trade names cannot be followed. The next round finds them as new.
		if holder := r.remembered(next.Name); holder != nil || !r.selects(next.Name) {
			r.forget(old)
			r.forget(cmp.Or(holder, old))
			r.stale = true
			return nil
		}
	}
	unseen := lsn(origin.Position.Commit) < old.Assumed || r.loads.Held(old.Name)
	event, doubt := compare(old, next, now)
	cause = cmp.Or(cause, doubt)
	record := func() {
		r.remember(next)
		r.loads.Rename(old.Name, next.Name)
		if cause != "" && !unseen {
			r.env.Log.Info("loading a table again", "table", next.Name.String(), "cause", cause)
			r.loads.Again(next.Name)
		}
	}
	if unseen || event.Table.Equal(old.shape()) {
		record()
		return nil
	}
	event.Origin = origin
	return r.journal.Announce(ctx, event, record)
}

// compare returns the change from old to next, and why it takes a load, if it does.
func compare(old, next *table, now *found) (event *change.SchemaChange, doubt string) {
	event = &change.SchemaChange{Table: next.shape()}
	if old.Name != next.Name {
		event.FormerName = &old.Name
	}
	key := slices.Clone(old.Key)
	for _, c := range next.Columns {
		was := old.named(c.Name)
		if former := old.numbered(c.Number); was == nil && former != nil && next.named(former.Name) == nil {
			was = former
			event.Renamed = append(event.Renamed, change.Rename{From: was.Name, To: c.Name})
			if i := slices.Index(old.Key, was.Name); i >= 0 {
				key[i] = c.Name
			}
		}
		switch {
		case was == nil:
			added := addedColumn(old, c, now)
			if event.Added = append(event.Added, added); added.Unknown {
				doubt = "the old rows have no one value in the new column " + c.Name
			}
		case was.Number != c.Number && was.Number != 0:
			doubt = "another column has taken the name " + c.Name
		case !sameText(was.Type, c.Type), was.Stamp != c.Stamp && rewritten(old, next):
			doubt = "the column " + c.Name + " was converted"
		}
	}
	if !slices.Equal(key, next.Key) {
		doubt = "its key has changed"
	}
	if old.Member != next.Member {
		doubt = "it was out of the publication for a while"
	}
	return event, doubt
}

// sameText reports whether a value that is not rewritten reads the same under both types.
func sameText(a, b pgtext.Type) bool {
	plain := func(t pgtext.Type) bool { return t.OID == pgtype.TextOID || t.OID == pgtype.VarcharOID }
	return a.OID == b.OID || plain(a) && plain(b)
}

// rewritten reports whether any storage of old is new in next.
func rewritten(old, next *table) bool {
	for oid, h := range old.Heaps {
		if next.Heaps[oid].File != h.File {
			return true
		}
	}
	return false
}

// addedColumn finds the value of a new column in the older rows. PostgreSQL
// keeps a constant default in the catalog until the table is rewritten, and
// rewrites the table for any other. A column that was generated keeps its values.
func addedColumn(old *table, c column, now *found) change.AddedColumn {
	added := change.AddedColumn{Name: c.Name, Unknown: true}
	current := now.numbered(c.Number)
	if current == nil || current.Type != c.Type || old.numbered(c.Number) != nil || slices.Contains(old.Generated, c.Name) {
		return added
	}
	if text, ok := now.Defaults[c.Number]; ok {
		v := change.NewVector(c.Type.Kind(), 1)
		if pgtext.NewDecoder(c.Type).Append(v, []byte(text)) == nil {
			added.Value, added.Unknown = new(v.Format(0)), false
		}
		return added
	}
	added.Unknown = rewritten(old, &now.table) ||
		slices.ContainsFunc(now.Leaves, func(l leaf) bool { return slices.Contains(l.Defaulted, current.Name) })
	return added
}
