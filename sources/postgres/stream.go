package postgres

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/internal/fault"
	pg "github.com/millrace/millrace/internal/postgres"
)

const (
	// linger is how long a commit waits for others to share its frame.
	linger = 10 * time.Millisecond
	// idleTick is how often a quiet reader looks for other work.
	idleTick = 200 * time.Millisecond
	// idleFrames is how often a cursor that moved with no change is stored.
	idleFrames     = time.Second
	statusInterval = 500 * time.Millisecond
	// silence is how long the server may leave status messages unanswered.
	silence = 3 * time.Minute
)

// stream reads the log through the replication protocol: up to limit, or with
// noLimit until there is something else to do.
func (r *run) stream(ctx context.Context, limit lsn) error {
	conn, err := r.connect(ctx, r.names.own, replicating)
	if err != nil {
		return err
	}
	defer hangUp(conn)
	r.lastReader = conn.PgConn().PID()
	err = pglogrepl.StartReplication(ctx, conn.PgConn(), pg.QuoteName(r.names.slot), r.cursor.Value.LSN, pglogrepl.StartReplicationOptions{
		Mode: pglogrepl.LogicalReplication,
		// This grammar has no E'' strings, and takes a backslash as it is.
		PluginArgs: []string{"proto_version '1'", "publication_names '" + strings.ReplaceAll(pg.QuoteName(r.names.publication), "'", "''") + "'"},
	})
	// Checked while we hold the slot: the server silently starts later if it was moved.
	slot, gap := r.checkedSlot(ctx)
	if gap != nil {
		return gap
	}
	if err != nil {
		return fmt.Errorf("read the slot %s: %w", r.names.slot, err)
	}
	wire, err := conn.PgConn().Hijack()
	if err != nil {
		return err
	}
	defer wire.Conn.Close()

	era, finished := r.cursor.Value.Era, make(chan struct{})
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		// On its own, so that it goes on while a full stream holds the reader back.
		return sendStatus(ctx, wire.Conn, finished, func() lsn { return max(slot.Confirmed, r.safe(era)) })
	})
	group.Go(func() error {
		defer close(finished)
		s := &streamer{logReader: r.newLogReader(limit), wire: wire, heard: time.Now(), stored: time.Now()}
		if err := s.receive(ctx); err != nil {
			return fmt.Errorf("read the slot %s: %w", r.names.slot, err)
		}
		return r.journal.Flush(ctx)
	})
	return group.Wait()
}

func sendStatus(ctx context.Context, conn net.Conn, finished <-chan struct{}, safe func() lsn) error {
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	ticker := time.NewTicker(statusInterval)
	defer ticker.Stop()
	for {
		status := []byte{pglogrepl.StandbyStatusUpdateByteID}
		at := uint64(safe())
		for _, word := range []uint64{at, at, at, uint64(time.Now().UnixMicro() - microsTo2000)} { // written, flushed, applied, clock
			status = binary.BigEndian.AppendUint64(status, word)
		}
		const pleaseReply = 1
		packet, err := (&pgproto3.CopyData{Data: append(status, pleaseReply)}).Encode(nil)
		if err != nil {
			return err
		}
		if _, err := conn.Write(packet); err != nil {
			// The reader gets the server's reason, if it gave one.
			select {
			case <-finished:
				return nil
			case <-time.After(time.Second):
				return fmt.Errorf("confirm a position: %w", err)
			}
		}
		select {
		case <-ticker.C:
		case <-finished:
			terminate, _ := (&pgproto3.Terminate{}).Encode(nil)
			_, _ = conn.Write(terminate)
			return nil
		}
	}
}

// streamer is a logReader on a replication connection. Its clock is the read
// deadline, which costs nothing for each message.
type streamer struct {
	*logReader
	wire *pgconn.HijackedConn
	// heard is when the server last sent anything, and stored when the journal was last flushed.
	heard, stored time.Time
	nextLagCheck  time.Time
}

func (s *streamer) receive(ctx context.Context) error {
	s.nextLagCheck = time.Now().Add(s.config.DiscoverInterval)
	var due, lingering, spoke bool
	s.wakeIn(idleTick)
	for s.inside || s.cursor.Value.LSN < s.limit {
		if due && !s.inside {
			if leave, err := s.chores(ctx); leave || err != nil {
				return err
			}
			due, lingering = false, false
			s.wakeIn(idleTick)
		}
		packet, err := s.wire.Frontend.Receive()
		if errors.Is(err, os.ErrDeadlineExceeded) {
			if spoke {
				s.heard = time.Now()
			} else if time.Since(s.heard) > silence {
				return fault.Transient(fmt.Errorf("the server has been silent for %s", silence))
			}
			due, spoke = true, false
			s.wakeIn(idleTick)
			continue
		}
		if err == nil {
			err = s.dispatch(ctx, packet)
		}
		if errors.Is(err, errLimit) {
			s.moveTo(s.limit)
		} else if err != nil {
			return err
		}
		spoke = true
		if !lingering && !s.inside && s.journal.Waiting() {
			lingering = true
			s.wakeIn(linger)
		}
	}
	return nil
}

func (s *streamer) wakeIn(wait time.Duration) {
	_ = s.wire.Conn.SetReadDeadline(time.Now().Add(wait)) // on a closed connection the read fails too
}

func (s *streamer) dispatch(ctx context.Context, packet pgproto3.BackendMessage) error {
	switch packet := packet.(type) {
	case *pgproto3.CopyData:
		in := scanner{data: packet.Data}
		switch in.byte() {
		case pglogrepl.XLogDataByteID:
			in.take(3 * 8) // start, end of WAL, clock
			return s.handle(ctx, in.rest())
		case pglogrepl.PrimaryKeepaliveMessageByteID:
			// Every commit before the position has been sent, so a quiet source moves on.
			if sent := lsn(in.uint64()); !s.inside {
				s.moveTo(min(sent, s.limit))
			}
			return nil
		}
	case *pgproto3.ErrorResponse:
		return pgconn.ErrorResponseToPgError(packet)
	case *pgproto3.NoticeResponse, *pgproto3.ParameterStatus:
		return nil
	case *pgproto3.CopyDone, *pgproto3.CommandComplete:
		return fault.Transient(errors.New("the server is shutting down"))
	}
	return fmt.Errorf("the server sent an unknown message (%T)", packet)
}

// chores runs between transactions, and reports whether the stream should end.
func (s *streamer) chores(ctx context.Context) (leave bool, err error) {
	if s.journal.Waiting() || time.Since(s.stored) >= idleFrames {
		if err := s.journal.Flush(ctx); err != nil {
			return false, err
		}
		s.stored = time.Now()
	}
	if s.limit != noLimit {
		return false, nil
	}
	if leave, err = s.attend(ctx); leave || err != nil || time.Now().Before(s.nextLagCheck) {
		return leave, err
	}
	s.nextLagCheck = time.Now().Add(s.config.DiscoverInterval)
	slot, err := s.checkedSlot(ctx)
	if err != nil || !s.worthSlicing(slot, noLimit) || slot.Head < s.cursor.Value.LSN+lsn(s.config.BacklogSlice)/8 {
		return false, err
	}
	err = s.journal.Sync(ctx)
	return s.safe(s.cursor.Value.Era) == s.cursor.Value.LSN, err
}
