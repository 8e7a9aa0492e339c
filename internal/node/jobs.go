package node

import (
	"context"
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

// endJobs lets the next run load afresh.
func (n *Node) endJobs(ctx context.Context) error {
	for source := range n.jobs {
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
