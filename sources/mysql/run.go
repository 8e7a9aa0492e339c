package mysql

import (
	"cmp"
	"context"
	"hash/crc32"
	"maps"
	"slices"

	"github.com/millrace/millrace/internal/fault"
	"github.com/millrace/millrace/sources"
	"github.com/millrace/millrace/sources/internal/journal"
	"github.com/millrace/millrace/sources/internal/snapshot"
	"github.com/millrace/millrace/stream/change"
)

// run is one call of Run.
type run struct {
	*Source
	env      sources.Env
	server   *server
	serverID uint32
	journal  *journal.Journal
	loads    *snapshot.Loader[string]
	cursor   *journal.Kept[cursor]
	// tables has the definitions as of the cursor.
	tables *journal.Kept[definitions]
	// unknownTables is true if the server has selected tables that the next round must look into.
	unknownTables bool
	// sighted has the names that table maps have shown. One that the catalog lacks, such as
	// a sequence or a table that the user may not read, must not start a round each time.
	sighted map[change.Name]bool
}

// serverID stays clear of the small numbers that people give their servers.
func serverID(seed string) uint32 { return crc32.ChecksumIEEE([]byte(seed))>>1 | 1<<30 }

// Run implements sources.Source.
func (s *Source) Run(ctx context.Context, env sources.Env) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	r := &run{Source: s, env: env, sighted: map[change.Name]bool{}, serverID: cmp.Or(s.cfg.ServerID, serverID(env.Bus.ID()+s.name))}
	err := r.run(ctx)
	if err != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	return err
}

func (r *run) run(ctx context.Context) (err error) {
	if r.server, err = r.connect(ctx); err != nil {
		return err
	}
	defer r.server.Close()
	if err := fault.Grave(r.server.checkSettings()); err != nil {
		return err
	}
	if r.journal, err = journal.Open(ctx, r.name, r.env); err != nil {
		return err
	}
	defer r.journal.Close()
	if r.loads, err = snapshot.Open[string](ctx, r.journal, r.env, r.cfg.ParallelCopies); err != nil {
		return err
	}
	if r.cursor, err = journal.Keep[cursor](ctx, r.journal, "cursor"); err != nil {
		return err
	}
	if r.tables, err = journal.Shelve[definitions](ctx, r.journal, "tables"); err != nil {
		return err
	}
	if r.cursor.Found {
		err = r.locate(ctx)
	} else {
		err = r.start(ctx)
	}
	if err != nil {
		return err
	}
	names, err := r.discover(ctx)
	if err != nil {
		return err
	}
	return r.serve(ctx, names)
}

// start puts a fresh stream at the present, with the tables as they are there.
func (r *run) start(ctx context.Context) error {
	snap, err := r.takeSnapshot(ctx, 1)
	if err != nil {
		return err
	}
	defer snap.close()
	if len(snap.tables) == 0 {
		return errNoTables
	}
	gtids, err := snap.gtids(ctx)
	if err != nil {
		return err
	}
	r.cursor.Set(cursor{place: snap.place, Server: r.server.identity(), GTIDs: gtids})
	for _, t := range snap.tables {
		if r.cfg.InitialLoad.Loads(r.env) {
			r.loads.First(t.Shape.Name)
		} else {
			r.define(r.definitionOf(t))
		}
	}
	// This also shows, before a long load, that the log can be read.
	return r.follow(ctx, func() (bool, error) { return r.cursor.Value.Created != 0, nil })
}

// discover brings the state in line with the config, and returns the tables that the server has now.
func (r *run) discover(ctx context.Context) (names []change.Name, err error) {
	tables, err := r.server.tables(ctx)
	if err != nil {
		return nil, err
	}
	if err := r.server.checkLogged(ctx, tables); err != nil {
		return nil, err
	}
	for _, name := range r.names() {
		if !r.server.selected.has(name) {
			r.undefine(name)
		}
	}
	for _, t := range tables {
		names = append(names, t.Shape.Name)
		// No load is queued yet, as the log may show that it is an old table under a new name.
		r.unknownTables = r.unknownTables || r.tables.Value[t.Shape.Name] == nil
	}
	return names, nil
}

// names returns the tables that have a definition.
func (r *run) names() []change.Name {
	return slices.SortedFunc(maps.Keys(r.tables.Value), func(a, b change.Name) int {
		return cmp.Or(cmp.Compare(a.Schema, b.Schema), cmp.Compare(a.Table, b.Table))
	})
}

func (r *run) serve(ctx context.Context, names []change.Name) error {
	asked, err := r.env.Bus.WatchLoadRequests(ctx)
	if err != nil {
		return err
	}
	end, err := r.server.end(ctx)
	if err != nil {
		return err
	}
	if err := r.loads.Accept(ctx, names); err != nil {
		return err
	}
	if err := r.journal.Sync(ctx); err != nil {
		return err
	}
	drained := func() bool { return r.env.Until == sources.Drained && r.cursor.Value.order() >= end.order() }
	for {
		switch {
		case r.loads.Pending(), r.unknownTables:
			r.unknownTables = false
			err = r.load(ctx)
		case r.env.Until == sources.Served, drained():
			return r.journal.Sync(ctx)
		default:
			err = r.follow(ctx, func() (bool, error) {
				select {
				case <-asked:
					if err := r.loads.Accept(ctx, r.names()); err != nil {
						return false, err
					}
				default:
				}
				return r.loads.Pending() || drained(), nil
			})
		}
		if err != nil {
			return err
		}
	}
}

// load does a round: the log up to a snapshot, and the loads from it.
func (r *run) load(ctx context.Context) error {
	snap, err := r.takeSnapshot(ctx, r.cfg.ParallelCopies)
	if err != nil {
		return err
	}
	defer snap.close()
	return r.loads.Run(ctx, snap, func(ctx context.Context) error {
		if err := r.follow(ctx, func() (bool, error) { return r.cursor.Value.order() >= snap.place.order(), nil }); err != nil {
			return err
		}
		return r.reconcile(ctx, snap)
	})
}

// reload queues a load of tables whose rows changed in a way that the log does not show.
func (r *run) reload(cause string, tables ...change.Name) {
	for _, name := range tables {
		r.env.Log.Info("a table will be loaded again", "table", name.String(), "cause", cause)
		// Only whole rows with a key can be applied to rows that are out of date.
		if d := r.tables.Value[name]; d != nil && len(d.Shape.Key) > 0 && d.Shape.FullBefore {
			r.loads.Again(name)
		} else {
			r.loads.First(name)
		}
	}
}
