package main

import "testing"

func TestACopyTakesOnlyTheMySQLDatabaseThatItNames(t *testing.T) {
	for text, wanted := range map[string]string{
		"mysql://db/shop": `"shop".%`, "jdbc:mysql://db/shop": `"shop".%`, "mariadb://db/shop/?ssl-mode=disabled": `"shop".%`,
		"mysql://db/": "%", "postgres://db/shop": "%",
	} {
		if source, err := parseSource(text, false); err != nil || source.allTables() != wanted {
			t.Errorf("%s: got %s, %v", text, source.allTables(), err)
		}
	}
}
