package intake

import (
	"context"
	"hash/crc64"
	"slices"

	"github.com/millrace/millrace/internal/fault"
	"github.com/millrace/millrace/stream"
	"github.com/millrace/millrace/stream/change"
)

// A producer's snapshot becomes one load for each table whose first row is
// marked as such, and whose shape is fixed by a schema. Other rows are inserts,
// since a load that lacked some rows would remove them from the targets. All
// loads end with the snapshot, because a producer that is interrupted starts
// again with its first table.

// reads is what is remembered of the producer's snapshots.
type reads struct {
	// Recent recognises a row that is sent again at once.
	Recent []uint64 `json:"recent,omitempty"`
	// Ending is true if the snapshot's last row is journalled, but not yet its LoadEnds.
	Ending bool `json:"ending,omitempty"`
	// Latest is the place of the last row, and Done that of the last whole snapshot.
	Latest Place `json:"latest,omitzero"`
	Done   Place `json:"done,omitzero"`
}

// reading is one table of the unfinished snapshot.
type reading struct {
	Table  change.Name   `json:"table"`
	Load   change.Load   `json:"load"`
	Origin change.Origin `json:"origin"`
	// New is true if the stream had no row of the table before.
	New bool `json:"new,omitempty"`
	// Single is true if the first row was also the last.
	Single   bool `json:"single,omitempty"`
	Complete bool `json:"complete,omitempty"`
}

var crcTable = crc64.MakeTable(crc64.ECMA)

// Digest returns the digest of texts, continuing another or 0.
func Digest(from uint64, texts ...string) uint64 {
	for _, text := range texts {
		from = crc64.Update(from+uint64(len(text)), crcTable, bytesOf(text))
	}
	return from
}

// outdated reports whether a snapshot's row is older than what has been taken since.
func (s *state) outdated(p Place) bool {
	lane := s.Lanes[p.Lane]
	done := s.Reads.Done
	return p.Position != "" && p.Clock != 0 &&
		(p.Position <= lane.High && p.Clock <= lane.Clock || p.Lane == done.Lane && p.Position <= done.Position && p.Clock <= done.Clock)
}

func (w *writer) applyRead(ctx context.Context, e *Event, m *message) (repeated bool, err error) {
	s := &w.state.Value
	if t := w.byName[e.Table]; e.Snapshot != Incremental && t != nil && t.Shape != nil && s.outdated(e.Place) {
		return true, nil
	}
	if w.cfg.takes(e.Table) {
		if repeated, err = w.takeRead(ctx, e, m); err != nil && !isMalformed(err) {
			return false, err
		}
	}
	// A rejected last row is stored before the cursor passes it, and then ends the snapshot too.
	s.Reads.Ending = s.Reads.Ending || e.Snapshot == LastOfAll
	return repeated, err
}

func (w *writer) readingOf(table change.Name) *reading {
	for _, r := range slices.Backward(w.reading.Value) {
		if r.Table == table {
			return r
		}
	}
	return nil
}

func (w *writer) takeRead(ctx context.Context, e *Event, m *message) (repeated bool, err error) {
	t, err := w.table(e.Table)
	if err != nil {
		return false, err
	}
	l, bad := w.prepare(ctx, t, e)
	if l == nil {
		return false, bad
	}
	s, r := &w.state.Value, w.readingOf(e.Table)
	last := e.Snapshot == LastOfTable || e.Snapshot == LastOfAll
	// The only row of a table is marked as its last.
	single := last && (r == nil && len(w.reading.Value) > 0 && t.Shape == nil || r != nil && r.Single)
	begins := e.Schema != nil && (e.Snapshot == FirstOfTable || single)
	switch {
	case e.Snapshot == Incremental:
		r, err = nil, w.endSnapshot(ctx)
	case begins:
		r, err = w.beginReading(ctx, t, l, single)
	case r != nil && !l.shape.Equal(t.Shape):
		err = fault.New("run millrace resync CONFIG --source "+w.name+" --restart on an empty stream or file, and have the producer take its snapshot again", "the columns of %s changed inside a snapshot, at %s", t.Name, m.place())
	}
	if err != nil {
		return false, err
	}
	if r != nil && last && !r.Complete {
		r.Complete = true
		w.reading.Touch()
	}
	if bad != nil {
		return false, bad
	}
	digest := Digest(0, m.text)
	if r != nil {
		digest = Digest(digest, r.Load.ID)
	}
	if len(l.shape.Key) > 0 && slices.Contains(s.Reads.Recent, digest) {
		return true, nil
	}
	if err := w.adopt(ctx, t, l); err != nil {
		return false, err
	}

	w.pass(m)
	s.Reads.Recent, s.Reads.Ending = remember(s.Reads.Recent, digest), e.Snapshot == LastOfAll
	if e.Snapshot != Incremental {
		s.Reads.Latest = e.Place
	}
	if r == nil {
		within := s.Txn != transaction{}
		e.Txn = s.Txn.ID
		if err := w.write(ctx, t, e); err != nil || within {
			return false, err
		}
		return false, w.commit(ctx)
	}
	l.appendTo(w.journal.LoadBatch(t.Shape, &r.Load), e)
	return false, w.journal.EndRow(ctx, change.Read, r.Origin)
}

// beginReading opens the table's load, and gives up one that is open.
func (w *writer) beginReading(ctx context.Context, t *table, l *layout, single bool) (*reading, error) {
	if err := w.commit(ctx); err != nil {
		return nil, err
	}
	r := &reading{Table: t.Name, Load: change.Load{ID: stream.NewID()}, Origin: w.here(), New: t.Shape == nil, Single: single}
	if old := w.readingOf(t.Name); old != nil {
		if err := w.endReading(ctx, old, true); err != nil {
			return nil, err
		}
		r.New = old.New
	}
	if err := w.adopt(ctx, t, l); err != nil {
		return nil, err
	}
	w.tally.Loading(t.Name.String(), 0, 0)
	return r, w.journal.Announce(ctx, &change.LoadBegin{Table: t.Shape, Origin: r.Origin, Load: r.Load}, func() {
		w.reading.Set(append(w.reading.Value, r))
	})
}

func (w *writer) endReading(ctx context.Context, r *reading, abandoned bool) error {
	w.tally.Loaded(r.Table.String())
	return w.journal.Announce(ctx, &change.LoadEnd{Table: w.byName[r.Table].Shape, Origin: r.Origin, Load: r.Load, Abandoned: abandoned}, func() {
		w.reading.Set(slices.DeleteFunc(w.reading.Value, func(other *reading) bool { return other == r }))
	})
}

// endSnapshot ends the loads of the producer's snapshot, if there is one.
func (w *writer) endSnapshot(ctx context.Context) error {
	s := &w.state.Value.Reads
	for len(w.reading.Value) > 0 {
		r := w.reading.Value[0]
		abandoned := !r.Complete && !r.New && !s.Ending
		if abandoned {
			w.log.Warn("the producer's snapshot of a table broke off, and is not applied", "table", r.Table.String())
		}
		if err := w.endReading(ctx, r, abandoned); err != nil {
			return err
		}
	}
	if s.Latest != (Place{}) || s.Ending {
		*s = reads{Done: s.Latest}
		w.state.Touch()
	}
	return nil
}
