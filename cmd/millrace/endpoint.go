package main

import (
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// endpoint is a source or a target as it is written on a command line: a
// connection string or a path, which may follow "TYPE:".
type endpoint struct {
	// kind is the config's type, and key the one that takes location: url or path.
	kind, key, location string
}

var prefixed = regexp.MustCompile(`(?s)^(?:jdbc:)?([A-Za-z_]{2,}):(//)?(.*)$`)

// system splits text into the system that it names, if any, and its location.
func system(text string) (name, location string) {
	parts := prefixed.FindStringSubmatch(text)
	if parts == nil {
		return "", text
	}
	name = strings.ToLower(parts[1])
	if alias, ok := map[string]string{"postgresql": "postgres", "mariadb": "mysql"}[name]; ok {
		name = alias
	}
	if parts[2] != "" && name != "duckdb" && name != "file" || strings.HasPrefix(text, "jdbc:") {
		return name, text
	}
	return name, parts[3]
}

// parseSource chooses a source that follows the log only if follow is set, so
// that a plain copy needs no replication slot or privilege.
func parseSource(text string, follow bool) (endpoint, error) {
	switch name, location := system(text); name {
	case "postgres", "mysql", "sqlserver":
		if !follow {
			name = "sql"
		}
		return endpoint{name, "url", location}, nil
	case "oracle", "odbc", "netezza":
		if follow {
			return endpoint{}, usage("%s has no log that Millrace reads; write a config with a cursor_column or a debezium source", name)
		}
		if name != "netezza" {
			name = "sql"
		}
		return endpoint{name, "url", location}, nil
	case "file":
		return endpoint{"file", "path", location}, nil
	case "duckdb", "fabric", "synapse":
		return endpoint{}, usage("%s: names a target, and the source comes first; to read Synapse or Fabric, write sqlserver://", name)
	}
	return endpoint{"file", "path", text}, nil
}

func parseTarget(text string) (endpoint, error) {
	name, location := system(text)
	host, extension := strings.ToLower(location), strings.ToLower(filepath.Ext(text))
	switch {
	case name == "duckdb" || name == "file" || name == "fabric_mirror":
		return endpoint{name, "path", location}, nil
	case name == "sqlserver" && strings.Contains(host, ".fabric.microsoft.com"):
		return endpoint{"fabric", "url", location}, nil
	case name == "sqlserver" && strings.Contains(host, ".azuresynapse.net"):
		return endpoint{"synapse", "url", location}, nil
	case slices.Contains([]string{"postgres", "sqlserver", "synapse", "fabric", "oracle"}, name):
		return endpoint{name, "url", location}, nil
	case name == "" && (extension == ".duckdb" || extension == ".db"):
		return endpoint{"duckdb", "path", text}, nil
	case slices.Contains([]string{"s3", "oci", "hdfs", "abfss", "wasbs", "https"}, name), name == "" && strings.HasSuffix(text, "/"):
		return endpoint{"file", "path", text}, nil
	}
	return endpoint{}, usage("cannot tell what the target is; write duckdb:FILE, postgres://…, sqlserver://…, synapse:…, fabric:…, oracle://… or a folder as file:FOLDER")
}

// absolute returns the endpoint with a local path made independent of the config's folder.
func (e endpoint) absolute() (endpoint, error) {
	if e.location == "" {
		return e, usage("%s: must be followed by a %s", e.kind, e.key)
	}
	var err error
	if e.key == "path" && !strings.Contains(e.location, "://") {
		e.location, err = filepath.Abs(e.location)
	}
	return e, err
}

// allTables returns the pattern for the tables of the source's database. A MySQL login sees the server's other databases too.
func (e endpoint) allTables() string {
	name, _ := system(e.location)
	if u, err := url.Parse(strings.TrimPrefix(e.location, "jdbc:")); err == nil && name == "mysql" && strings.Trim(u.Path, "/") != "" {
		return `"` + strings.ReplaceAll(strings.Trim(u.Path, "/"), `"`, `""`) + `".%`
	}
	return "%"
}
