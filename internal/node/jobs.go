package node

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/millrace/millrace/internal/config"
	"github.com/millrace/millrace/stream"
)

// beginJobs gives each source its job: the one that an earlier run left unfinished, if
// a sink would add a second load to the first. Elsewhere fresh rows are the better ones.
func (n *Node) beginJobs(ctx context.Context) error {
	unfinished, err := n.records.Jobs.List(ctx)
	if err != nil {
		return err
	}
	n.jobs = map[string]string{}
	for _, source := range n.topology.Sources {
		job := unfinished[source.Name]
		if job == "" || !n.addsLoadsOf(source.Name) {
			job = stream.NewID()
		}
		if err := n.records.Jobs.Put(ctx, source.Name, job); err != nil {
			return err
		}
		n.jobs[source.Name] = job
	}
	return nil
}

// noteCommitted takes the failures of a round, in the order of the tasks.
func (n *Node) noteCommitted(ctx context.Context, failures []error) {
	n.committed = slices.Collect(maps.Keys(n.jobs))
	for i, t := range n.tasks {
		if failures[i] != nil || ctx.Err() != nil {
			source := n.topology.Head(cmp.Or(t.From, t.Part))
			n.committed = slices.DeleteFunc(n.committed, func(name string) bool { return name == source })
		}
	}
}

// EndJobs lets the next Drain load afresh each source that this one brought into all its
// sinks. Call it last: a process that fails after it is not known to have failed.
func (n *Node) EndJobs(ctx context.Context) error {
	for _, source := range n.committed {
		if err := n.records.Jobs.Delete(ctx, source); err != nil {
			return err
		}
	}
	return nil
}

func (n *Node) addsLoadsOf(source string) bool {
	return slices.ContainsFunc(n.topology.Tasks(), func(t config.Task) bool {
		sink, _ := n.topology.Sink(t.Part)
		return t.Role == config.SinkRole && n.topology.Head(t.From) == source && sink.AddsLoads()
	})
}
