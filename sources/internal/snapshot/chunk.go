package snapshot

import (
	"context"
	"errors"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/millrace/millrace/stream/change"
)

// prefix is the rows that an attempt at a chunk has journalled so far.
type prefix struct {
	Attempt uint32 `json:"attempt"`
	Rows    int64  `json:"rows"`
	// Digest covers each cell of those rows, in order, however they were batched.
	Digest uint64 `json:"digest"`
}

var errOtherRows = errors.New("the chunk no longer starts with the rows that were sent")

// read journals a chunk, and ends the load if it was the last.
func (p *pass[C]) read(ctx context.Context, r *running, plan Plan[C], chunk int) error {
	a, err := p.attempt(ctx, r, plan, chunk)
	if errors.Is(err, errOtherRows) {
		p.log.Warn("reading a chunk from its start, as its rows have changed or come in another order", "table", r.Table.String(), "rows", a.sent.Rows)
		err = p.locked(func() error {
			r.Rows -= a.sent.Rows
			delete(r.Sent, chunk) // its attempt stays void
			p.agenda.Touch()
			return nil
		})
		if err == nil {
			a, err = p.attempt(ctx, r, plan, chunk)
		}
	}
	if err != nil {
		return err
	}
	return p.locked(func() error {
		r.Void = slices.DeleteFunc(r.Void, func(number uint32) bool { return number == a.sent.Attempt })
		delete(r.Sent, chunk)
		r.Done[chunk/8] |= 1 << (chunk % 8)
		r.left--
		p.agenda.Touch()
		if r.left > 0 {
			return p.journal.Flush(ctx)
		}
		return p.endIfDone(ctx, r, plan)
	})
}

// attempt is one reading of a chunk. If it goes on from an interrupted one, it sends only the rows
// after that one's, and only if it met just those first. So the rows that count are always those of one reading.
type attempt struct {
	sent prefix
	// passed and digest are of the rows read so far.
	passed  int64
	digest  uint64
	digests []uint64 // digest, as it was after each row that is read and not yet sent
	cells   []byte
}

func (p *pass[C]) attempt(ctx context.Context, r *running, plan Plan[C], chunk int) (*attempt, error) {
	a := &attempt{}
	continuer, continues := p.snap.(Continuer[C])
	if continues = continues && continuer.Continues(plan.Chunks[chunk]); continues {
		p.mu.Lock()
		a.sent = r.Sent[chunk]
		p.mu.Unlock()
	}
	// A piece shares a frame with the state that calls it sent.
	send := func(piece *change.Batch) error {
		if a.sent.Attempt == 0 {
			r.Attempts++
			a.sent.Attempt, r.Void = r.Attempts, append(r.Void, r.Attempts)
		}
		piece.Load, piece.Chunk = &r.Load, a.sent.Attempt
		r.Rows += int64(piece.Len())
		if continues {
			r.Sent[chunk] = a.extend(piece.Len())
		}
		p.agenda.Touch()
		p.tally.Loading(r.Table.String(), r.Rows, plan.EstimatedRows)
		return p.journal.Add(ctx, piece)
	}
	out := NewRows(plan.Table, r.Origin, func(batch *change.Batch) (err error) {
		if continues {
			if batch, err = a.unsent(batch); err != nil {
				return err
			}
		}
		return p.locked(func() error { return p.journal.Pieces(batch, send) })
	})
	out.Load = r.Load
	err := p.snap.Read(ctx, plan.Chunks[chunk], out)
	if err == nil {
		err = out.Flush()
	}
	if err == nil && a.passed < a.sent.Rows {
		err = errOtherRows
	}
	return a, err
}

// unsent returns the rows of the next batch that follow those sent.
func (a *attempt) unsent(batch *change.Batch) (*change.Batch, error) {
	a.digests = make([]uint64, 0, batch.Len())
	for i := range batch.Len() {
		a.cells = a.cells[:0]
		for _, column := range batch.Columns {
			a.cells = column.AppendKey(a.cells, i)
		}
		a.digest = xxh3.HashSeed(a.cells, a.digest)
		if a.passed++; a.passed > a.sent.Rows {
			a.digests = append(a.digests, a.digest)
		} else if a.passed == a.sent.Rows && a.digest != a.sent.Digest {
			return nil, errOtherRows
		}
	}
	return batch.Slice(batch.Len()-len(a.digests), batch.Len()), nil
}

// extend counts as sent the next rows of those that unsent returned.
func (a *attempt) extend(rows int) prefix {
	a.sent.Rows, a.sent.Digest, a.digests = a.sent.Rows+int64(rows), a.digests[rows-1], a.digests[rows:]
	return a.sent
}
