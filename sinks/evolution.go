package sinks

import (
	"fmt"
	"slices"

	"github.com/millrace/millrace/internal/fault"
	"github.com/millrace/millrace/sinks/internal/fit"
	"github.com/millrace/millrace/stream/change"
)

// evolution works out the alterations of one table.
type evolution struct {
	*design
	driver Driver
	// reloading is Alter.Reloading.
	reloading bool
	was       []recordedColumn
	// now holds the table's columns, as the alterations so far leave them.
	now      []Column
	alters   []*Alter
	unfilled []string
}

func (e *evolution) plan(name change.Name, announced *announcement, rekeyed bool) ([]Step, error) {
	var added []change.AddedColumn
	if announced != nil {
		added = announced.Added
		e.drop(announced.SchemaChange)
		if err := e.rename(announced.Renamed); err != nil {
			return nil, err
		}
		rekeyed = rekeyed && !slices.ContainsFunc(announced.Renamed, func(r change.Rename) bool {
			return slices.Contains(e.mapped.Target.Key, e.mapped.Target.Index(r.To))
		})
	}
	for _, want := range e.columns {
		if err := e.addOrWiden(want, added); err != nil {
			return nil, err
		}
	}
	if rekeyed {
		e.alters = append(e.alters, &Alter{Kind: ChangeKey, Reloading: e.reloading})
	}
	b, err := e.bind(&Existing{Name: name, Columns: e.now})
	if err != nil {
		return nil, err
	}
	var steps []Step
	for _, alter := range e.alters {
		alter.Table, steps = b.table, append(steps, alter)
	}
	for _, column := range added {
		if i := columnNamed(b.table.Columns, column.Name); i >= 0 && column.Value != nil && !column.Unknown {
			fill, err := b.fill(i, *column.Value)
			if err != nil {
				return nil, err
			}
			steps = append(steps, fill...)
		}
	}
	return steps, nil
}

// drop removes the columns that the source has dropped, also to add again. A table that keeps versions keeps them too.
func (e *evolution) drop(announced *change.SchemaChange) {
	if e.options.Mode.keepsVersions() {
		return
	}
	e.was = slices.DeleteFunc(e.was, func(was recordedColumn) bool {
		taken := slices.ContainsFunc(announced.Added, func(a change.AddedColumn) bool { return a.Name == was.Name }) ||
			slices.ContainsFunc(announced.Renamed, func(r change.Rename) bool {
				return r.To == was.Name && columnNamed(e.now, r.From) >= 0
			})
		renamed := slices.ContainsFunc(announced.Renamed, func(r change.Rename) bool { return r.From == was.Name })
		if renamed || e.column(was.Name) >= 0 && !taken {
			return false
		}
		if i := columnNamed(e.now, was.Name); i >= 0 {
			e.alters = append(e.alters, &Alter{Kind: DropColumn, Column: e.now[i]})
			e.now = slices.Delete(e.now, i, i+1)
		}
		return true
	})
}

// rename takes the renames in an order in which each new name is free.
func (e *evolution) rename(renames []change.Rename) error {
	for i, was := range e.was {
		if n := slices.IndexFunc(renames, func(r change.Rename) bool { return r.From == was.Name }); n >= 0 {
			e.was[i].Name = renames[n].To
		}
	}
	renames = slices.DeleteFunc(slices.Clone(renames), func(r change.Rename) bool {
		i := columnNamed(e.now, r.From)
		return i < 0 || e.now[i].Name == r.To
	})
	for len(renames) > 0 {
		n := slices.IndexFunc(renames, func(r change.Rename) bool {
			taken := columnNamed(e.now, r.To)
			return taken < 0 || taken == columnNamed(e.now, r.From)
		})
		if n < 0 {
			return fault.New("rename the columns yourself, and set schema_changes: ignore until the sink has passed this change",
				"column %q of %s cannot be renamed to %q, which exists", renames[0].From, e.name(), renames[0].To)
		}
		i := columnNamed(e.now, renames[n].From)
		former := e.now[i].Name
		e.now[i].Name = renames[n].To
		e.alters = append(e.alters, &Alter{Kind: RenameColumn, Column: e.now[i], FormerColumn: former})
		renames = slices.Delete(renames, n, n+1)
	}
	return nil
}

func (e *evolution) addOrWiden(want Column, added []change.AddedColumn) error {
	was := slices.IndexFunc(e.was, func(c recordedColumn) bool { return c.Name == want.Name })
	i := columnNamed(e.now, want.Name)
	switch {
	case i < 0 && was < 0 && !want.Identity:
		e.alters, e.now = append(e.alters, &Alter{Kind: AddColumn, Column: want}), append(e.now, want)
		if !slices.ContainsFunc(added, func(a change.AddedColumn) bool { return a.Name == want.Name }) {
			e.unfilled = append(e.unfilled, want.Name)
		}
	case i < 0 || was < 0 || e.was[was].Type == e.recordedType(want, e.was):
	case !covers(e.now[i].Limits, e.nearest(want, e.now[i]).Limits):
		return e.widen(i, e.nearest(want, e.now[i]))
	}
	return nil
}

// widen makes column i hold both the values that it has and those of want.
func (e *evolution) widen(i int, want Column) error {
	has := e.now[i]
	if both, ok := commonDecimal(has.Limits, want.Limits); ok && !covers(want.Limits, has.Limits) {
		if wider, err := e.driver.Column(change.Column{Name: want.Name, Type: both}, false, ""); err == nil && covers(wider.Limits, want.Limits) {
			want.Type, want.Limits = wider.Type, wider.Limits
		}
	}
	if !covers(want.Limits, has.Limits) {
		return fault.New("set schema_changes: ignore to keep the column, or give it a type that holds both, there and in types; if the table is being loaded again, table_action: drop_and_create replaces it",
			"column %q of %s is %s, and the source now needs %s, which does not hold all its values", want.Name, e.name(), has.Type, want.Type)
	}
	want.Name, want.Identity, want.Limits.NotNull = has.Name, has.Identity, has.Limits.NotNull
	e.alters, e.now[i] = append(e.alters, &Alter{Kind: WidenColumn, Column: want}), want
	return nil
}

// fill returns the step that gives old rows a new column's value; none if its policy makes that NULL.
func (b *binding) fill(i int, text string) ([]Step, error) {
	from := b.shape.Columns[i]
	value := change.NewVector(from.Type.Kind, 1)
	if err := value.AppendParsed(text); err != nil {
		return nil, fmt.Errorf("the default of column %q of %s: %w", from.Name, b.source(), err)
	}
	column, err := fit.NewColumn(from, b.table.Columns[i].Limits, b.policyOf(from.Name))
	if err != nil {
		return nil, err
	}
	value, _, misfits := column.Apply(value)
	switch {
	case len(misfits) > 0:
		return nil, fault.New("give it a type in types, or a policy in column_misfits", "the default of column %q of %s does not fit: %s", from.Name, b.source(), misfits[0].Cause)
	case value.Cells()[0] != change.Present:
		return nil, nil
	}
	return []Step{&Fill{Table: b.table, Column: i, Value: value.Format(0)}}, nil
}

// integerDigits is the most digits of each kind of integer.
var integerDigits = map[change.Kind]int{change.Int16: 5, change.Int32: 10, change.Int64: 19}

// commonDecimal returns the least decimal that holds two exact numbers of bounded size, if every warehouse has it.
func commonDecimal(a, b fit.Limits) (change.Type, bool) {
	const mostDigits = 38
	var whole, scale int
	for _, l := range []fit.Limits{a, b} {
		if digits, integer := integerDigits[l.Kind]; integer {
			whole = max(whole, digits)
		} else if l.Kind == change.Decimal && l.Precision > 0 {
			whole, scale = max(whole, l.Precision-l.Scale), max(scale, l.Scale)
		} else {
			return change.Type{}, false
		}
	}
	decimal := a.Kind == change.Decimal || b.Kind == change.Decimal
	return change.Type{Kind: change.Decimal, Precision: whole + scale, Scale: scale}, decimal && whole+scale <= mostDigits
}

// covers reports whether a column with limits wide holds all that one with limits narrow does.
func covers(wide, narrow fit.Limits) bool {
	digits, integer := integerDigits[narrow.Kind]
	switch wide.Kind {
	case change.Int16, change.Int32, change.Int64:
		return integer && narrow.Kind <= wide.Kind && (wide.Min == 0 && wide.Max == 0 || narrow.Max != 0 && wide.Min <= narrow.Min && narrow.Max <= wide.Max)
	case change.Float64:
		return narrow.Kind == change.Float32 || narrow.Kind == change.Float64 || integer && narrow.Kind != change.Int64
	case change.Decimal:
		if integer {
			narrow = fit.Limits{Kind: change.Decimal, Precision: digits}
		}
		return narrow.Kind == change.Decimal && (wide.Precision == 0 ||
			narrow.Precision > 0 && narrow.Scale <= wide.Scale && narrow.Precision-narrow.Scale <= wide.Precision-wide.Scale)
	case change.String:
		if narrow.Kind != change.String {
			return wide.Length == 0 && narrow.Kind != change.Bytes
		}
		fallthrough
	case change.Bytes:
		return narrow.Kind == wide.Kind && (wide.Length == 0 || narrow.Length > 0 && narrow.Length <= wide.Length)
	case change.Timestamp:
		return narrow.Kind == change.Date || narrow.Kind == wide.Kind && narrow.Scale <= wide.Scale
	default:
		return narrow.Kind == wide.Kind && narrow.Scale <= wide.Scale
	}
}
