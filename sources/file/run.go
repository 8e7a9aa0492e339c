package file

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/fault"
	"github.com/millrace/millrace/internal/objectstore"
	"github.com/millrace/millrace/sources"
	"github.com/millrace/millrace/sources/internal/journal"
	"github.com/millrace/millrace/sources/internal/snapshot"
	"github.com/millrace/millrace/stream/change"
)

// run is one Run of a source.
type run struct {
	*Source
	env      sources.Env
	journal  *journal.Journal
	loads    *snapshot.Loader[chunk]
	clock    *journal.Kept[clock]
	requests <-chan struct{}
	still    stillness
}

// clock orders loads and files, as files have no log of their own.
type clock struct {
	// Commit is the last position given out. It follows the time, so that it rises across a resync too.
	Commit uint64 `json:"commit"`
	// Tick is when the last load of all files was asked for.
	Tick time.Time `json:"tick,omitzero"`
	// Loading is true until that load has ended.
	Loading bool `json:"loading,omitempty"`
	// Taking is the watched file whose rows are being published at Commit.
	Taking *taking `json:"taking,omitempty"`
}

// Run implements sources.Source.
func (s *Source) Run(ctx context.Context, env sources.Env) (err error) {
	parent := ctx
	ctx, cancel := context.WithCancel(ctx)
	defer func() {
		if cancel(); err != nil && parent.Err() != nil {
			err = parent.Err()
		}
	}()
	r := &run{Source: s, env: env, still: stillness{settle: s.config.Settle}}
	if r.journal, err = journal.Open(ctx, s.name, env); err != nil {
		return err
	}
	defer r.journal.Close()
	if r.clock, err = journal.Keep[clock](ctx, r.journal, "clock"); err != nil {
		return err
	}
	if r.loads, err = snapshot.Open[chunk](ctx, r.journal, env, s.parallel); err != nil {
		return err
	}
	if r.requests, err = env.Bus.WatchLoadRequests(ctx); err != nil {
		return err
	}
	if s.config.Watch {
		return r.watch(ctx)
	}
	return r.loadOnSchedule(ctx)
}

// advance returns a position after all earlier ones.
func (r *run) advance() change.Origin {
	now := time.Now().UnixMicro()
	r.clock.Value.Commit = max(r.clock.Value.Commit+1, uint64(now))
	r.clock.Touch()
	return change.Origin{Position: change.Position{Commit: r.clock.Value.Commit}, Micros: now}
}

func (r *run) loadOnSchedule(ctx context.Context) error {
	c := &r.clock.Value
	loaded := func(*survey) {
		c.Loading = false
		r.clock.Touch()
	}
	due := r.env.Until != sources.Served && (c.Tick.IsZero() || r.env.Until == sources.Drained || r.config.Schedule.Due(c.Tick))
	for {
		// An unfinished load for all sinks stands for this tick's.
		if due && !c.Loading {
			c.Tick, c.Loading = time.Now(), true
			r.clock.Touch()
			r.loads.Again(r.tableName)
		}
		if err := r.loads.Accept(ctx, []change.Name{r.tableName}); err != nil {
			return err
		}
		if r.loads.Pending() {
			if err := r.loads.Run(ctx, &view{run: r, origin: r.advance(), look: r.surveySettled, finished: loaded}, nil); err != nil {
				return err
			}
			loaded(nil) // also if there was no file to load
		}
		if err := r.journal.Sync(ctx); err != nil || r.env.Until != sources.Stopped {
			return err
		}
		select {
		case <-r.config.Schedule.After(c.Tick):
			due = true
		case <-r.requests:
			due = false
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// surveySettled waits until no file is growing.
func (r *run) surveySettled(ctx context.Context) (*survey, error) {
	for {
		files, notes, err := r.list(ctx)
		if err != nil {
			return nil, err
		}
		if _, growing := r.still.split(files); len(growing) > 0 {
			if err := r.waitFor(ctx, growing[0]); err != nil {
				return nil, err
			}
			continue
		}
		return r.survey(ctx, r.inputs(files), prior{notes: notes})
	}
}

func (r *run) waitFor(ctx context.Context, growing objectstore.Object) error {
	r.env.Tally.Waiting(fault.New("it is read once it has been unchanged for "+r.config.Settle.String(), "%s is still being written", r.where.store.URL(growing.Name)))
	defer r.env.Tally.Waiting(nil)
	select {
	case <-time.After(min(r.config.PollInterval, r.config.Settle)):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// view is the files as one round of loads sees them. It implements snapshot.Snapshot.
type view struct {
	*run
	origin change.Origin
	look   func(context.Context) (*survey, error)
	seen   *survey
	// finished is called as a load for all sinks ends.
	finished func(*survey)
}

func (w *view) Origin() change.Origin { return w.origin }

func (w *view) surveyed(ctx context.Context) (err error) {
	if w.seen == nil {
		w.seen, err = w.look(ctx)
	}
	return err
}

func (w *view) Plan(ctx context.Context, job snapshot.Job) (plan snapshot.Plan[chunk], err error) {
	switch {
	case job.Table != w.tableName:
		return plan, snapshot.ErrGone
	case job.Load.Range != nil:
		return plan, fault.New("ask for the whole table", "files cannot be read by a range of keys")
	}
	if err := w.surveyed(ctx); err != nil {
		return plan, err
	}
	if w.seen.table == nil {
		return plan, fmt.Errorf("%w: %s has no file with content, so the target stays as it is", snapshot.ErrGone, w.where)
	}
	if forAll(job) && !w.seen.reloaded {
		err = w.seen.report(ctx, w.env, w.origin)
	}
	return snapshot.Plan[chunk]{Table: w.seen.table, Chunks: w.seen.chunks, EstimatedRows: w.seen.rows}, err
}

// Resumable is true if the same files, read in the same way, are still all that match.
func (w *view) Resumable(ctx context.Context, _ snapshot.Job, plan snapshot.Plan[chunk]) (bool, error) {
	if err := w.surveyed(ctx); err != nil {
		return false, err
	}
	return plan.Table.Equal(w.seen.table) && slices.Equal(plan.Chunks, w.seen.chunks), nil
}

func (w *view) Read(ctx context.Context, part chunk, out *snapshot.Rows) error {
	return w.seen.readInto(ctx, part, out)
}

// Continues implements snapshot.Continuer, for all but the small parts of verbatim text.
func (*view) Continues(part chunk) bool { return part.Length == 0 }

func (w *view) Finished(job snapshot.Job, _ snapshot.Plan[chunk]) {
	if forAll(job) {
		w.finished(w.seen)
	}
}

func forAll(job snapshot.Job) bool {
	return job.Load.Purpose == change.Fill && len(job.Load.Audience) == 0
}
