package schedule

import (
	"log/slog"
	"time"

	"github.com/millrace/millrace/sources"
	"github.com/millrace/millrace/stream/change"
)

// Job is the sources.Env.Job for which a bulk source last read. The source stores
// it in the frame that queues the load, so that a retry finds both or neither.
type Job string

// RetriedBy reports whether the run is another attempt at the job. A round that only serves requests is none.
func (j Job) RetriedBy(env sources.Env) bool {
	return env.Until == sources.Drained && j != "" && j == Job(env.Job)
}

// Follow takes the job of a run. One that goes on until stopped has none, and so
// ends the job before it; one that only serves requests leaves the job as it is.
func (j *Job) Follow(env sources.Env) {
	if env.Until != sources.Served {
		*j = Job(env.Job)
	}
}

// WarnOfRetry tells the operator that a run delivers only rows which were read earlier.
func WarnOfRetry(log *slog.Logger, read time.Time) {
	log.Warn("finishing the load of a run that failed; no other is read, as a sink would add the rows twice: run again for a new load",
		"read", read.Format(time.RFC3339))
}

// WarnOfSecondLoad tells the operator that a retry found other rows to read.
func WarnOfSecondLoad(log *slog.Logger, table change.Name) {
	log.Warn("the source has changed since a failed run read it, so a sink that adds rows gets both loads; "+
		"to drop one that it has not committed, use `millrace resync CONFIG --sink NAME`", "table", table.String())
}
