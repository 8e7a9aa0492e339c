package sinks

import (
	"slices"

	"github.com/millrace/millrace/stream/change"
)

// ref is a row among a folder's sources, or one of two constants.
type ref struct{ source, row int32 }

var (
	nullRef      = ref{source: -1}
	unchangedRef = ref{source: -2}
)

// old returns the old row of a new one.
func (r ref) old() ref { return ref{r.source | 1, r.row} }

// entry is a row on its way to the target. It only points at cells: none is copied until the end.
type entry struct {
	// action is zero for an entry that has been undone.
	action Action
	// partial is true if it has an Unchanged cell, and moved if origin is set.
	partial, moved bool
	// ended is true for a version that has no successor at its key.
	ended bool
	// cells, unless 0, is where folder.cells has a ref for each column; else all are at row.
	cells       int32
	row, origin ref
}

// event is one prepared row.
type event struct {
	part *prepared
	row  int32
}

type refusedRow struct {
	event event
	cause string
}

// round is rows that can be applied at once, each with the change that it last had.
type round struct {
	rows   *Rows
	events []event
}

// folder reduces a table's changes to rounds. Nearly always there is one: another
// begins only where what a row does depends on what the target made of an earlier one.
type folder struct {
	*binding
	parts []*prepared
	// sources holds the new rows of part n at 2n, and its old rows after them.
	sources [][]*change.Vector
	// gaps holds, by source, the columns that have an Unchanged cell.
	gaps [][]int

	by      []int
	index   index
	entries []entry
	cells   []ref
	copies  map[int32]int64

	rounds  []round
	refused []refusedRow
}

func fold(b *binding, parts []*prepared) ([]round, []refusedRow) {
	f := &folder{binding: b, parts: parts, by: b.key, cells: make([]ref, 1)}
	rows, plain := 0, true
	for _, p := range parts {
		for _, vectors := range [][]*change.Vector{p.rows.Columns, p.rows.Before} {
			var gaps []int
			for c, v := range vectors {
				if v.Has(change.Unchanged) {
					gaps = append(gaps, c)
				}
			}
			f.sources, f.gaps = append(f.sources, vectors), append(f.gaps, gaps)
		}
		rows += len(p.actions)
		plain = plain && f.gaps[len(f.gaps)-2] == nil && !slices.ContainsFunc(p.actions, func(a Action) bool { return a != Add })
	}
	if rows == 0 {
		return nil, nil
	} else if plain {
		return []round{f.asTheyAre()}, nil
	}
	take := f.merge
	if b.options.Mode.keepsVersions() {
		take = f.version
	} else if b.countsCopies() {
		take, f.by = f.count, b.dataColumns()
	}
	f.entries, f.index = make([]entry, 0, rows), newIndex(rows)
	for n, p := range parts {
		for row, action := range p.actions {
			take(ref{int32(2 * n), int32(row)}, action)
		}
	}
	f.cut()
	return f.rounds, f.refused
}

func (b *binding) dataColumns() (columns []int) {
	for c, column := range b.table.Columns {
		if column.Role == RoleData {
			columns = append(columns, c)
		}
	}
	return columns
}

func (f *folder) asTheyAre() round {
	rows := &Rows{Table: f.table}
	for _, p := range f.parts {
		rows.Parts = append(rows.Parts, Part{Actions: p.actions, Columns: p.rows.Columns})
	}
	return round{rows: rows}
}

func (f *folder) eventOf(r ref) event { return event{f.parts[r.source/2], r.row} }

func (f *folder) refuse(r ref, cause string) {
	f.refused = append(f.refused, refusedRow{f.eventOf(r), cause})
}

func (f *folder) opOf(r ref) change.Op {
	p := f.parts[r.source/2]
	return p.source.Ops[p.sourceRow(int(r.row))]
}

func (f *folder) moves(r ref) bool { return keyChanged(f.parts[r.source/2].rows, f.by, int(r.row)) }

func (f *folder) lacks(r ref, column int) bool {
	return r == unchangedRef || r != nullRef && f.sources[r.source][column].Cells()[r.row] == change.Unchanged
}

func (f *folder) partial(r ref) bool {
	for _, c := range f.gaps[r.source] {
		if f.lacks(r, c) {
			return true
		}
	}
	return false
}

// find returns the entry at a row's key, or nil. It is good until the next append.
func (f *folder) find(r ref) *entry {
	if at, found := f.index.get(f.sources[r.source], f.by, int(r.row)); found {
		return &f.entries[at]
	}
	return nil
}

// push adds an entry, as the one that its key now leads to.
func (f *folder) push(e entry) {
	f.index.put(f.sources[e.row.source], f.by, int(e.row.row), int32(len(f.entries)))
	f.entries = append(f.entries, e)
}

// set puts an entry in the place of the one found at its key, if any.
func (f *folder) set(found *entry, e entry) {
	if found != nil {
		*found = e
	} else {
		f.push(e)
	}
}

func (f *folder) cellOf(e *entry, column int) ref {
	if e.cells == 0 {
		return e.row
	}
	return f.cells[int(e.cells)+column]
}

// ownCells returns an entry's refs, for changing.
func (f *folder) ownCells(e *entry) []ref {
	if e.cells == 0 {
		e.cells = int32(len(f.cells))
		for range f.table.Columns {
			f.cells = append(f.cells, e.row)
		}
	}
	return f.cells[e.cells:][:len(f.table.Columns)]
}

// following returns the entry for a row that follows from: at that one's key if
// the row moves, else at its own. From is nil if the batch has not touched that key.
func (f *folder) following(from *entry, action Action, r ref, moves bool) entry {
	e := entry{action: action, row: r, partial: f.partial(r), moved: moves, origin: r.old()}
	if from == nil {
		return e
	}
	if from.moved || !moves {
		e.moved, e.origin = from.moved, from.origin
	}
	if e.partial {
		cells := f.ownCells(&e)
		e.partial = false
		for _, c := range f.gaps[r.source] {
			if f.lacks(r, c) {
				cells[c] = f.cellOf(from, c)
				e.partial = e.partial || f.lacks(cells[c], c)
			}
		}
	}
	return e
}

// cut ends the round, and copies the cells of its rows.
func (f *folder) cut() {
	var copies []int64
	var events []event
	live, refusable, moved := f.entries[:0], false, false
	for n, e := range f.entries {
		if e.action == 0 {
			continue
		}
		if live = append(live, e); f.copies != nil {
			copies = append(copies, f.copies[int32(n)])
		}
		refusable, moved = refusable || e.partial || e.action == Insert, moved || e.moved
	}
	if len(live) > 0 {
		part := Part{Actions: make([]Action, len(live)), Copies: copies}
		for n := range live {
			if part.Actions[n] = live[n].action; refusable {
				events = append(events, f.eventOf(live[n].row))
			}
		}
		refs := make([]ref, len(live))
		for c := range f.table.Columns {
			part.Columns = append(part.Columns, f.column(live, refs, c))
		}
		if moved {
			part.Origins = f.origins(live, refs)
		}
		f.rounds = append(f.rounds, round{&Rows{Table: f.table, Key: f.by, Parts: []Part{part}}, events})
	}
	f.entries, f.cells, f.index, f.copies = f.entries[:0], f.cells[:1], newIndex(0), nil
}

func (f *folder) column(entries []entry, refs []ref, c int) *change.Vector {
	needed := slices.Contains(f.by, c) || f.table.Columns[c].Role == RoleValidFrom
	for n := range entries {
		e := &entries[n]
		if refs[n] = f.cellOf(e, c); !needed && (e.action == Delete || e.action == DeleteCopies || e.action == Expire) {
			refs[n] = nullRef
		}
	}
	return f.copyCells(refs, c)
}

func (f *folder) origins(entries []entry, refs []ref) (origins []*change.Vector) {
	for n, e := range entries {
		if refs[n] = unchangedRef; e.moved {
			refs[n] = e.origin
		}
	}
	for _, c := range f.by {
		origins = append(origins, f.copyCells(refs, c))
	}
	return origins
}

func (f *folder) copyCells(refs []ref, c int) *change.Vector {
	v := change.NewVector(f.sources[0][c].Kind(), len(refs))
	if v.Kind().Storage() == change.InBytes {
		size := 0
		for _, r := range refs {
			if r.source >= 0 {
				size += len(f.sources[r.source][c].Bytes(int(r.row)))
			}
		}
		v.Grow(size)
	}
	for _, r := range refs {
		switch r {
		case nullRef:
			v.AppendEmpty(change.Null)
		case unchangedRef:
			v.AppendEmpty(change.Unchanged)
		default:
			v.AppendFrom(f.sources[r.source][c], int(r.row))
		}
	}
	return v
}
