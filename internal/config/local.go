package config

import (
	"path/filepath"
	"reflect"
	"slices"

	"github.com/millrace/millrace/sinks"
)

// trialFolder, inside the data folder, keeps a trial's streams and warehouses
// apart from those of the real run.
const trialFolder = "dev"

// productionKeys are the keys by which a source would take over, and so
// advance, the place in a log that the real run depends on.
var productionKeys = []string{"slot", "publication", "start_position", "initial_load", "server_id"}

// localize turns a sink of any type into a DuckDB file in the trial's folder,
// keeping the options that all sinks share, but for the real run's folder of
// rejects. The keys that it drops are never read, so a trial needs none of the
// warehouse's secrets.
func (l *loader) localize(v *value, path string) *value {
	if _, ok := choose(l, l.Catalog.Sinks, v, path); !ok {
		return &value{}
	}
	shared := keysOf(reflect.TypeFor[sinks.Config]())
	local := v.keeping(func(key string) bool { return slices.Contains(shared, key) }).without("reject_files")
	file := filepath.Join(string(l.topology.Node.DataDir), v.key+".duckdb")
	local.items = append(local.items,
		&value{form: scalar, line: v.line, key: "type", text: "duckdb"},
		&value{form: scalar, line: v.line, key: "path", text: file})
	return local
}
