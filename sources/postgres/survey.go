package postgres

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/millrace/millrace/internal/fault"
	"github.com/millrace/millrace/stream/change"
)

// survey looks for what the log does not announce: new and dropped tables, DDL
// that no change has followed, and load requests.
func (r *run) survey(ctx context.Context) error {
	if err := r.verifyPublication(ctx); err != nil {
		return err
	}
	c, err := r.surveyCatalog(ctx)
	if err != nil {
		return err
	}
	var names []change.Name
	remembered := 0
	for _, f := range c.tables {
		if !r.replicates(f) {
			continue
		}
		names = append(names, f.Name)
		t := r.memory.Value.Tables[f.OID]
		if t == nil || !t.sameDefinition(&f.table) {
			continue
		}
		if !slices.Equal(t.Generated, f.Generated) {
			t.Generated = f.Generated
			r.memory.Touch()
		}
		if !maps.Equal(t.Heaps, f.Heaps) {
			if t.Partitioned {
				continue
			}
			// Truncated or vacuumed: a rewrite that changes values alters a column too.
			t.Heaps = f.Heaps
			r.memory.Touch()
		}
		remembered++
	}
	r.stale = remembered != len(names) || remembered != len(r.memory.Value.Tables)
	return r.loads.Accept(ctx, names)
}

// surveyCatalog reads the catalog, brings the publication up to date with it,
// and reports the selected tables that cannot be replicated.
func (r *run) surveyCatalog(ctx context.Context) (*catalog, error) {
	c, err := r.readCatalog(ctx, r.control, r.names.publication)
	if err != nil {
		return nil, err
	}
	if r.ownsPublication() {
		changed, err := r.maintainPublication(ctx, c)
		if changed {
			c, err = r.readCatalog(ctx, r.control, r.names.publication)
		}
		if err != nil {
			return nil, err
		}
	}
	var problems []error
	for _, f := range c.tables {
		if problem := r.obstacle(f); problem != nil {
			problems = append(problems, problem)
		}
	}
	if r.strict {
		return c, errors.Join(problems...)
	}
	for _, problem := range problems {
		r.warn(problem)
	}
	return c, nil
}

func (r *run) ownsPublication() bool {
	return r.publication == nil || r.publication.Comment == r.names.mark()
}

// obstacle says why a selected table cannot be replicated.
func (r *run) obstacle(f *found) error {
	problem := cmp.Or(f.unfit(), f.unpublishable(r.publication, r.ownsPublication()))
	if problem == nil && r.memory.Value.Tables[f.OID] == nil {
		problem = f.unreadable()
	}
	return problem
}

func (r *run) replicates(f *found) bool { return f != nil && f.Published && r.obstacle(f) == nil }

// reconcile makes memory equal to the round's catalog, once the log has reached
// its snapshot. It announces what differs, and queues the loads that this calls for.
func (r *run) reconcile(ctx context.Context) error {
	c, origin := r.round.catalog, r.round.Origin()
	known := r.memory.Value.Tables
	for _, oid := range slices.Sorted(maps.Keys(known)) {
		if t := known[oid]; !r.replicates(c.byOID[oid]) {
			if err := r.retire(ctx, t, c, origin); err != nil {
				return err
			}
		}
	}
	for _, f := range c.tables {
		t := known[f.OID]
		if t == nil || t.sameDefinition(&f.table) && maps.Equal(t.Heaps, f.Heaps) {
			continue
		}
		moved, err := r.round.partitionsMoved(ctx, t, f)
		if err != nil {
			return err
		}
		if err := r.evolve(ctx, t, &f.table, f, origin, moved); err != nil {
			return err
		}
	}
	for _, f := range c.tables {
		if known[f.OID] == nil && r.replicates(f) {
			r.remember(&f.table)
			r.loads.First(f.Name)
		}
	}
	r.stale = false
	return nil
}

// retire takes a table out of the stream.
func (r *run) retire(ctx context.Context, t *table, c *catalog, origin change.Origin) error {
	_, exists := c.names[t.OID]
	if exists {
		r.warn(fault.New("millrace check says why; it is loaded again when it returns", "%s is no longer replicated", t.Name))
	}
	if replaced := c.named(t.Name) != nil; exists || replaced || r.loads.Held(t.Name) {
		r.forget(t)
		return nil
	}
	return r.journal.Announce(ctx, &change.SchemaChange{Table: t.shape(), Origin: origin, Dropped: true}, func() { r.forget(t) })
}

func (r *run) remember(t *table) {
	r.memory.Value.Tables[t.OID] = t
	r.memory.Touch()
}

func (r *run) forget(t *table) {
	delete(r.memory.Value.Tables, t.OID)
	r.memory.Touch()
}

func (r *run) remembered(name change.Name) *table {
	for _, t := range r.memory.Value.Tables {
		if t.Name == name {
			return t
		}
	}
	return nil
}
