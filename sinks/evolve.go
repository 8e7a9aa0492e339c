package sinks

import (
	"cmp"
	"context"
	"slices"

	"github.com/millrace/millrace/internal/fault"
	"github.com/millrace/millrace/stream"
	"github.com/millrace/millrace/stream/change"
)

// announcement is a schema change in a target's names.
type announcement struct {
	*change.SchemaChange
	frame string
}

// alter carries a schema change out on each of the table's targets.
func (c *claim) alter(ctx context.Context, mark stream.Mark, event *change.SchemaChange) error {
	mapper, name := c.routes.mappers[c.lane.From], event.Table.Name
	if event.FormerName != nil {
		mapper.Release(*event.FormerName)
		delete(c.sources, *event.FormerName)
	}
	designs, err := c.designsOf(event.Table)
	if err != nil {
		return c.stopAtShape(ctx, err)
	}
	for _, d := range designs {
		announced := &announcement{d.mapped.Translate(event), mark.ID}
		if d.options.SchemaChanges == SchemaHalt && (event.Dropped || event.FormerName != nil) {
			return c.stopAtShape(ctx, d.halt("was dropped or renamed"))
		}
		c.presume(d, event, announced)
		if event.FormerName != nil {
			if err := c.followRename(ctx, d, *event.FormerName, announced.FormerName); err != nil {
				return err
			}
		}
		r := c.state.Tables[d.id]
		switch {
		case event.Dropped:
			c.env.Log.Info("the source table was dropped, and its target is kept", "table", name.String())
		case r != nil && r.Source == name && (r.Written || r.Columns != nil) && r.Altered != mark.ID:
			if err := c.evolve(ctx, d, r, announced); err != nil {
				return err
			}
		}
	}
	if event.FormerName != nil {
		c.dirty = c.state.release(*event.FormerName) || c.dirty
	}
	if event.Dropped {
		mapper.Release(name)
		c.dirty = c.state.release(name) || c.dirty
		delete(c.sources, name)
		if i := slices.Index(c.state.Unmapped, name); i >= 0 {
			c.state.Unmapped, c.dirty = slices.Delete(c.state.Unmapped, i, i+1), true
		}
	}
	return nil
}

// presume gives a record to a target whose first event is a schema change. If no load
// is to come, another tool may have filled it, with the columns from before the change.
func (c *claim) presume(d *design, event *change.SchemaChange, announced *announcement) {
	id, source := d.id, *cmp.Or(event.FormerName, &event.Table.Name)
	if announced.FormerName != nil {
		id = c.idOf(*announced.FormerName)
	}
	if c.waitsForLoads() || d.writeOnly || event.Dropped || c.state.Tables[id] != nil || c.state.Tables[d.id] != nil {
		return
	}
	r := c.state.recordOf(id, source)
	r.Columns, r.Key = d.recorded(nil)
	r.Columns = slices.DeleteFunc(r.Columns, func(column recordedColumn) bool {
		return slices.ContainsFunc(announced.Added, func(a change.AddedColumn) bool { return a.Name == column.Name })
	})
	for i, column := range r.Columns {
		if n := slices.IndexFunc(announced.Renamed, func(r change.Rename) bool { return r.To == column.Name }); n >= 0 {
			r.Columns[i].Name = announced.Renamed[n].From
		}
	}
	c.dirty = true
}

// stopAtShape commits the rows from before a table's new shape, and returns the cause. Its
// cure fits the mapping or the target to that shape, and those rows would then not suit them.
func (c *claim) stopAtShape(ctx context.Context, cause error) error {
	return cmp.Or(c.settle(ctx), cause)
}

func (d *design) halt(what string) error {
	return fault.New("set schema_changes to process or ignore; with ignore, alter the target yourself first", "%s %s, and schema_changes is halt", d.source(), what)
}

// followRename hands the record of a renamed source on, and renames the target if the mapping gives it another name.
func (c *claim) followRename(ctx context.Context, d *design, source change.Name, target *change.Name) error {
	id := d.id
	if target != nil {
		id = c.idOf(*target)
	}
	r := c.state.Tables[id]
	if r == nil || r.Source != source || id != d.id && d.options.SchemaChanges == SchemaIgnore {
		return nil
	}
	if err := c.settle(ctx); err != nil {
		return err
	}
	if id != d.id && d.writeOnly {
		if err := c.outdate(ctx, d, r, true); err != nil {
			return err
		}
	} else if id != d.id {
		former, err := c.target.Describe(ctx, *target)
		if err != nil {
			return err
		}
		if former != nil {
			c.open.add(&Alter{Table: &Table{Name: d.name(), Columns: former.Columns, Options: d.options}, Kind: RenameTable, FormerName: former.Name})
		}
	}
	delete(c.state.Tables, id)
	delete(c.tables, id)
	c.tableOf(d).forget()
	r.Source, c.state.Tables[d.id], c.dirty = d.source(), r, true
	return c.settle(ctx)
}

// evolve brings a table that the lane has a record of up to the design, in a commit of
// its own. It compares three things: what the mapping gave last, what it gives now,
// and what exists. So it leaves alone what users have added, and may be run again.
func (c *claim) evolve(ctx context.Context, d *design, r *record, announced *announcement) error {
	columns, key := d.recorded(r.Columns)
	same := slices.Equal(columns, r.Columns) && slices.Equal(key, r.Key)
	if same && (announced == nil || len(announced.Added)+len(announced.Renamed) == 0) || d.options.SchemaChanges == SchemaIgnore && announced == nil {
		return nil
	}
	if d.options.SchemaChanges == SchemaHalt {
		return c.stopAtShape(ctx, d.halt("no longer has the columns and key that "+d.name().String()+" was written with"))
	}
	if err := c.settle(ctx); err != nil {
		return err
	}
	t := c.tableOf(d)
	t.forget()
	existing, err := c.describe(ctx, d)
	if existing == nil {
		return err
	}
	if d.writeOnly {
		if !d.onlyGainsNulls(r, announced) {
			if err := c.outdate(ctx, d, r, announced != nil); err != nil {
				return err
			}
		}
	} else if d.options.SchemaChanges != SchemaIgnore {
		e := &evolution{design: d, driver: c.driver, reloading: r.Stale && c.env.Source != "", was: slices.Clone(r.Columns), now: slices.Clone(existing.Columns)}
		steps, err := e.plan(existing.Name, announced, !slices.Equal(key, r.Key))
		if err != nil {
			return err
		}
		if len(e.unfilled) > 0 {
			c.env.Log.Warn("new columns are NULL in the old rows until the table is loaded again", "table", d.name().String(), "columns", e.unfilled)
		}
		c.open.add(steps...)
	}
	if r.Columns, r.Key, c.dirty = columns, key, true; announced != nil {
		r.Altered = announced.frame
	}
	t.forget()
	return c.settle(ctx)
}
