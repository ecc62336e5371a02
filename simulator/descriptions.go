package simulator

import "github.com/cachecanal/cachecanal/strategies"

// Description says in a line what a strategy does.
type Description struct {
	Name  string `json:"name"`
	Story string `json:"story"`
}

// Choice says which strategy to use.
const Choice = "Choose lease, and run the daemon: it is the only strategy that no race and no crash leaves stuck. " +
	"It still needs a loader that reads current rows, and MaxStaleness to cover a daemon that is down. " +
	"If you cannot change how the application reads, choose binlog, and set second_delete to the double delete's wait. " +
	"Past 10 minutes, use lease."

var stories = map[string]string{
	"db-then-set":         "Updates the row, then caches the new value.",
	"set-then-db":         "Caches the new value, then updates the row.",
	"delete-then-db":      "Deletes the key, then updates the row.",
	"double-delete":       "Deletes, updates the row, waits 500ms, and deletes again.",
	"db-then-delete":      "Updates the row, then deletes the key. The usual way.",
	"double-checked-lock": "As db-then-delete, and readers that miss queue for a lock.",
	"binlog":              "Only updates the row. The daemon deletes the key, twice.",
	"lease":               "Writer and daemon delete. A reader's late fill is refused.",
}

// Describe returns a line for each of the built-in strategies given.
func Describe(all []strategies.Strategy) []Description {
	descriptions := make([]Description, len(all))
	for i, strategy := range all {
		descriptions[i] = Description{strategy.Name, stories[strategy.Name]}
	}
	return descriptions
}
