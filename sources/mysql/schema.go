package mysql

import (
	"context"
	"slices"

	"github.com/millrace/millrace/internal/fault"
	"github.com/millrace/millrace/stream/change"
)

func (r *run) define(d *definition) {
	if r.tables.Value == nil {
		r.tables.Value = definitions{}
	}
	r.tables.Value[d.Shape.Name] = d
	r.tables.Touch()
}

func (r *run) undefine(name change.Name) {
	delete(r.tables.Value, name)
	r.tables.Touch()
}

// published returns the definition of a table whose changes are published, or nil.
func (r *run) published(name change.Name) *definition {
	if d := r.tables.Value[name]; d != nil && !r.loads.Held(name) {
		return d
	}
	return nil
}

// appear queues the first load of a table, if it is selected and new.
func (r *run) appear(name change.Name) {
	if r.tables.Value[name] == nil && r.server.selected.has(name) {
		r.loads.First(name)
	}
}

func (r *run) drop(ctx context.Context, name change.Name, origin change.Origin) error {
	d := r.tables.Value[name]
	if d == nil {
		return nil
	}
	return r.journal.Announce(ctx, &change.SchemaChange{Table: d.Shape, Origin: origin, Dropped: true}, func() { r.undefine(name) })
}

// redefine takes a definition that was seen rather than derived from a statement.
// Whatever it changes about the rows is unknown, so they are loaded again.
func (r *run) redefine(ctx context.Context, d *definition, origin change.Origin) error {
	name := d.Shape.Name
	was := r.published(name)
	if was == nil || was.Shape.Equal(d.Shape) {
		if was == nil || !slices.EqualFunc(was.Defaults, d.Defaults, sameConstant) {
			r.define(d)
		}
		return nil
	}
	event := &change.SchemaChange{Table: d.Shape, Origin: origin}
	stale := !slices.Equal(keyNames(was.Shape), keyNames(d.Shape))
	for _, c := range d.Shape.Columns {
		if i := was.Shape.Index(c.Name); i < 0 {
			event.Added, stale = append(event.Added, change.AddedColumn{Name: c.Name, Unknown: true}), true
		} else if known := was.Shape.Columns[i].Type; !sameType(known, c.Type) && !sameType(c.Type, known) {
			stale = true
		}
	}
	return r.journal.Announce(ctx, event, func() {
		if r.define(d); stale {
			r.reload("its columns or its key changed", name)
		}
	})
}

func keyNames(shape *change.Table) (names []string) {
	for _, i := range shape.Key {
		names = append(names, shape.Columns[i].Name)
	}
	slices.Sort(names)
	return names
}

// reconcile makes the definitions those of a snapshot that the log has reached.
func (r *run) reconcile(ctx context.Context, snap *view) error {
	present := map[change.Name]bool{}
	for _, t := range snap.tables {
		present[t.Shape.Name] = true
		r.appear(t.Shape.Name)
		if err := r.redefine(ctx, r.definitionOf(t), snap.Origin()); err != nil {
			return err
		}
	}
	for _, name := range r.names() {
		if !present[name] {
			return fault.New("grant the user SELECT on it again, or add it to excluded_tables", "%s cannot be found, though the binlog does not show it dropped", name)
		}
	}
	return nil
}
