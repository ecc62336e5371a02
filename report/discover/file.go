package discover

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/mitchellh/go-wordwrap"

	"github.com/cachecanal/cachecanal/config"
	"github.com/cachecanal/cachecanal/internal/text"
)

// The environment variables that hold the passwords. A file names them, and never has their values.
const (
	MySQLPassword    = "MYSQL_PASSWORD"
	RedisPassword    = "REDIS_PASSWORD"
	SentinelPassword = "REDIS_SENTINEL_PASSWORD"
)

const (
	commentWidth = 110
	maxListed    = 100
)

// File returns a commented configuration with the proposals, for the servers that they were found on. schema, if
// not empty, is the path of the JSON Schema for editors.
func (r *Result) File(servers config.File, schema string) string {
	var w writer
	if schema != "" {
		w.line("# yaml-language-server: $schema=%s", schema)
	}
	w.comment("", fmt.Sprintf("Proposed by cachecanal init, from %s and %s. Read it through: the daemon deletes every key "+
		"that a rule names. `cachecanal sweep --dry-run` lists those keys.", r.Sample(), text.Count(r.Tables, "table")))
	w.line("")
	w.servers(servers)
	w.line("\nrules:")
	var sure, doubted []*Proposal
	for _, p := range r.Proposals {
		if p.Doubt == "" {
			sure = append(sure, p)
		} else {
			doubted = append(doubted, p)
		}
	}
	w.rules(sure)
	if len(doubted) > 0 {
		w.comment("  ", "Left off, because deleting these keys may lose data. Uncomment a rule if the application "+
			"loads its keys from the table again when they are missing.")
		w.line("")
		for _, p := range doubted {
			w.comment("  ", text.Count(p.Keys, "key")+". "+strings.Join(append(p.Evidence, p.Doubt), " "))
			for _, table := range p.Tables {
				w.line("  # - table: %s\n  #   keys: [%s]", scalar(table), quote(p.Template))
			}
			w.line("")
		}
	}
	if len(r.Unplaced) > 0 {
		w.comment("", "Not placed. If one of these is made from a table, add a rule for it.")
	}
	for _, u := range r.Unplaced[:min(len(r.Unplaced), maxListed)] {
		w.line("#   %s (%s): %s", text.Key(u.Shape), text.Count(u.Keys, "key"), oneLine(u.Reason))
	}
	if more := len(r.Unplaced) - maxListed; more > 0 {
		w.line("#   and %s", text.Count(more, "rarer shape"))
	}
	return strings.TrimRight(w.String(), "\n") + "\n"
}

// Sample says how much of the cache was seen.
func (r *Result) Sample() string {
	if r.Sampled < r.Total {
		return fmt.Sprintf("%s of the cache's %s", text.Number(r.Sampled), text.Count(r.Total, "key"))
	}
	return "the cache's " + text.Count(r.Total, "key")
}

type writer struct{ strings.Builder }

func (w *writer) line(format string, args ...any) { fmt.Fprintf(w, format+"\n", args...) }

func (w *writer) comment(indent, words string) {
	for line := range strings.SplitSeq(wordwrap.WrapString(oneLine(words), uint(commentWidth-len(indent))), "\n") {
		w.line("%s# %s", indent, line)
	}
}

// oneLine keeps a name from a server from ending a comment.
func oneLine(words string) string {
	return strings.Map(func(r rune) rune {
		if !strconv.IsPrint(r) {
			return '?'
		}
		return r
	}, words)
}

var (
	variableLike = regexp.MustCompile(`\$\{[A-Za-z_]\w*\}`)
	// needsNoQuotes leaves out every word that YAML gives a meaning, since none has a dot or a colon inside.
	needsNoQuotes = regexp.MustCompile(`^\w[\w-]*([.:][\w*?-]+)+$`)
)

// quote returns YAML that the configuration reads as this very text.
func quote(value string) string { return strconv.Quote(variableLike.ReplaceAllString(value, "$$$0")) }

func scalar(value string) string {
	if needsNoQuotes.MatchString(value) {
		return value
	}
	return quote(value)
}

func list(values []string) string {
	quoted := make([]string, len(values))
	for i, value := range values {
		quoted[i] = quote(value)
	}
	return "[" + strings.Join(quoted, ", ") + "]"
}

func (w *writer) setting(name, value string) {
	if value != "" {
		w.line("%s: %s", name, scalar(value))
	}
}

func (w *writer) password(name string, value config.Secret, variable string) {
	if value != "" {
		w.line("%s: ${%s}", name, variable)
	}
}

func (w *writer) tls(t *config.TLS) {
	switch {
	case t == nil:
	case *t == config.TLS{}:
		w.line("  tls: true")
	default:
		w.line("  tls:")
		w.setting("    ca_file", t.CAFile)
		w.setting("    cert_file", t.CertFile)
		w.setting("    key_file", t.KeyFile)
		w.setting("    server_name", t.ServerName)
	}
}

func (w *writer) servers(f config.File) {
	w.line("mysql:")
	w.setting("  addr", f.MySQL.Addr)
	w.setting("  user", f.MySQL.User)
	w.password("  password", f.MySQL.Password, MySQLPassword)
	w.setting("  time_zone", f.MySQL.TimeZone)
	w.tls(f.MySQL.TLS)
	w.line("  # replicas: [replica1:3306]  # needed if the application fills the cache from replicas")
	w.line("redis:\n  addrs: %s", list(f.Redis.Addrs))
	w.setting("  mode", f.Redis.Mode)
	w.setting("  master_name", f.Redis.MasterName)
	if f.Redis.DB != 0 {
		w.line("  db: %d", f.Redis.DB)
	}
	w.setting("  username", f.Redis.Username)
	w.password("  password", f.Redis.Password, RedisPassword)
	w.setting("  sentinel_username", f.Redis.SentinelUsername)
	w.password("  sentinel_password", f.Redis.SentinelPassword, SentinelPassword)
	w.tls(f.Redis.TLS)
	w.line("# kafka:  # holds failed deletes; without it they are retried from the binlog\n#   brokers: [kafka1:9092]")
	if f.Listen == "" {
		w.line("# listen: 127.0.0.1:9180  # the dashboard, /metrics, /healthz and /readyz")
	}
	w.setting("listen", f.Listen)
}

func (w *writer) verify(proposals []*Proposal) {
	heading := "    verify:  # how the report compares the values\n"
	for _, p := range proposals {
		for name, value := range map[string]string{"column": p.Verify.Column, "path": p.Verify.Path, "query": p.Verify.Query} {
			if value != "" { // There is one at most.
				w.line("%s      %s: {%s: %s}", heading, strconv.Quote(p.Template), name, quote(value))
				heading = ""
			}
		}
	}
}

// rules writes one rule for each table of the proposals, which are in order of table.
func (w *writer) rules(proposals []*Proposal) {
	for len(proposals) > 0 {
		n := count(proposals, func(p *Proposal) bool { return slices.Equal(p.Tables, proposals[0].Tables) })
		for i, table := range proposals[0].Tables {
			w.line("  - table: %s\n    keys:", scalar(table))
			var exclude []string
			for _, p := range proposals[:n] {
				exclude = append(exclude, p.Exclude...)
				if i == 0 {
					w.comment("      ", text.Count(p.Keys, "key")+". "+strings.Join(p.Evidence, " "))
				}
				w.line("      - %s", quote(p.Template))
			}
			if len(exclude) > 0 {
				w.line("    exclude: %s", list(exclude))
			}
			w.verify(proposals[:n])
		}
		proposals = proposals[n:]
		w.line("")
	}
}
