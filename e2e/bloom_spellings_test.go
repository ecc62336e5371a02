package e2e

import (
	"crypto/md5"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/internal/servers"
	"github.com/cachecanal/cachecanal/internal/servertest"
	"github.com/cachecanal/cachecanal/strategies/bloom"
)

// spelledColumn is a column that finds a row under several spellings. Its rows and its keys are drawn from values.
type spelledColumn struct {
	declared, filters string
	// values has the spellings of each.
	values [][]string
	// absent are ordinary values that no row has.
	absent []string
}

func spelledColumns(flavor servers.Flavor) []spelledColumn {
	var names [][]string
	for _, spellings := range []string{
		"jose|José|JOSE|jose\u0301|jo\u200bse|jose |jose\u00a0|josé  ", "strasse|straße|STRASSE|strase", "aesop|æsop|äsop|asop|Aesop",
		"aarhus|århus|a\u030arhus|arhus|Aarhus", "ivan|Ivan|ıvan|İvan|jvan", "иван|Иван|иван ", "a b|a\u00a0b|A B ",
	} {
		for i := range 6 {
			names = append(names, strings.Split(fmt.Sprint(i)+strings.ReplaceAll(spellings, "|", fmt.Sprint("|", i)), "|"))
		}
	}
	text := func(collation, filters string) spelledColumn {
		return spelledColumn{"VARCHAR(40) COLLATE " + collation, filters, names, []string{"maria", "ann lee", "bob@example.com", "jose7"}}
	}
	typed := func(declared, absent string, values ...string) spelledColumn {
		column := spelledColumn{declared: declared, absent: strings.Split(absent, "|")}
		for _, spellings := range values {
			column.values = append(column.values, strings.Split(spellings, "|"))
		}
		return column
	}
	modern := map[servers.Flavor]string{servers.MySQL: "utf8mb4_0900_", servers.MariaDB: "utf8mb4_uca1400_"}[flavor]
	bytewise := text("utf8mb4_bin", "")
	bytewise.absent = []string{"Maria", "Мария"}
	return []spelledColumn{
		text(modern+"ai_ci", "|lower"), text(modern+"as_cs", ""), text("utf8mb4_general_ci", "|lower"), text("utf8mb4_danish_ci", "|lower"),
		text("utf8mb4_turkish_ci", "|upper"), text("latin1_german2_ci", "|lower|hex"), text("utf8mb4_bin", "|lower"), bytewise,
		typed("ENUM('Pro','café','free')", "free", "Pro|pro|PRO|Pro |1", "café|cafe|CAFÉ"),
		typed("SET('a','b','c')", "b,c", "a,b|A,B|b,a|a,b "),
		typed("DECIMAL(6,2)", "1.51|-7.00", "1.50|1.5|01.50|1.500|15e-1", "0.00|-0.00|0"),
		typed("INT(4) ZEROFILL", "8|0008", "7|0007|007|7.0| 7", "12345|012345"),
		typed("BIGINT", "8|1234567890123456789", "7|07|+7|7 ", "9223372036854775807|9223372036854775808", "0|-0"),
		typed("YEAR", "1999", "2024|24", "2000|0|00"),
		typed("DATE", "2024-02-29", "2024-02-09|2024-2-9|20240209|2024/02/09|2024-02-09 00:00:00", "0000-00-00|2023-02-29|2024-13-01"),
		typed("DATETIME(1)", "2024-02-09 10:00:00.1", "2024-02-09 10:00:00.0|2024-02-09 10:00:00|2024-02-09T10:00:00.0|2024-02-09 10:00:00.00"),
		typed("TIME", "01:02:04", "01:02:03|1:2:3|10203|01:02:03.0", "00:00:00|-00:00:00", "838:59:59|839:00:00"),
	}
}

// key returns the key that an application makes of a value.
func (c spelledColumn) key(table, value string) string {
	for filter := range strings.SplitSeq(c.filters, "|") {
		switch filter {
		case "lower":
			value = strings.ToLower(value)
		case "upper":
			value = strings.ToUpper(value)
		case "hex":
			value = fmt.Sprintf("%x", value)
		}
	}
	return table + ":" + value
}

func TestAFilterDeniesNoKeyThatFindsARow(t *testing.T) {
	eachFlavor(t, func(t *testing.T, flavor servers.Flavor) {
		w, columns := newWorld(t, flavor), spelledColumns(flavor)
		random := rand.New(rand.NewPCG(*seed, 0))
		w.sql("SET sql_mode = ''")
		// insert gives every other value a row, in one of its spellings.
		insert := func(parity int) {
			for i, column := range columns {
				for j, spellings := range column.values {
					if j%2 == parity {
						w.sql(fmt.Sprintf("INSERT INTO t%d (v) VALUES ('%s')", i, spellings[random.IntN(len(spellings))]))
					}
				}
			}
		}
		for i, column := range columns {
			table := fmt.Sprint("t", i)
			w.sql(fmt.Sprintf("CREATE TABLE %s (id SERIAL, v %s, KEY (v))", table, column.declared))
			w.daemon.Rule("shop."+table, table+":{v"+column.filters+"}")["bloom"] = map[string]any{"name": table, "max_lag": "1m"}
		}
		insert(0)
		w.daemon.Start()
		mayContain := func(i int, values []string) []bool {
			table, keys := fmt.Sprint("t", i), make([]string, len(values))
			for j, value := range values {
				keys[j] = columns[i].key(table, value)
			}
			filter, err := bloom.Open(w.cache, table)
			require.NoError(t, err)
			maybe, err := filter.MayContain(t.Context(), keys)
			require.NoError(t, err)
			return maybe
		}
		awaitDenials := func(i int) {
			servertest.Eventually(t, func() error {
				if maybe := mayContain(i, columns[i].absent); slices.Contains(maybe, true) {
					return fmt.Errorf("%s answers %v for %q", columns[i].declared, maybe, columns[i].absent)
				}
				return nil
			})
		}
		for i := range columns {
			awaitDenials(i)
		}
		insert(1) // These come through the log.
		w.expect()

		for i, column := range columns {
			awaitDenials(i)
			values := slices.Concat(column.values...)
			for j, maybe := range mayContain(i, values) {
				if maybe {
					continue
				}
				// The loader has only the key to go by.
				text := spelledColumn{filters: strings.TrimSuffix(column.filters, "|hex")}.key("", values[j])[1:]
				query := fmt.Sprintf("SELECT v FROM t%d WHERE v = '%s'", i, text)
				if strings.Contains(column.filters, "lower") {
					query += fmt.Sprintf(" OR LOWER(v) = '%s'", text)
				}
				assert.Empty(t, w.query(w.main, query), "%s denies %+q, with the seed %d", column.declared, text, *seed)
			}
		}
		require.Equal(t, len(columns), strings.Count(w.daemon.Output(), "built the Bloom filter"))
	})
}

func TestAFilterSpeaksOnlyWhereItCan(t *testing.T) {
	t.Parallel()
	w := newWorld(t, servers.MariaDB)
	w.sql("CREATE TABLE users_1 (name VARCHAR(20) PRIMARY KEY); INSERT INTO users_1 VALUES ('jose')")
	rule := w.daemon.Rule("shop.users_*", "login:{name|lower}")
	rule["bloom"], rule["exclude"] = "logins", []string{"login:online*"}
	w.daemon.Rule("shop.users_1", "hashed:{name|lower|md5}")["bloom"] = "hashed"
	w.noted("hashes name")
	w.daemon.Start()
	open := func(name string) fedFilter {
		filter, err := bloom.Open(w.cache, name)
		require.NoError(t, err)
		return fedFilter{w, filter}
	}
	logins := open("logins")
	await := func(denied int, key string) {
		servertest.Eventually(t, func() error {
			if logins.denied([]string{key}) != denied {
				return fmt.Errorf("the answer for %s has not changed", key)
			}
			return nil
		})
	}
	await(1, "login:007")
	require.Zero(t, logins.denied([]string{"login:online", "login:email:a"}))
	w.daemon.AwaitLog("hashes name")
	require.Zero(t, open("hashed").denied([]string{fmt.Sprintf("hashed:%x", md5.Sum([]byte("josé")))}))

	w.sql("CREATE TABLE users_2 (name INT PRIMARY KEY); INSERT INTO users_2 VALUES (7)")
	await(0, "login:007")
	w.daemon.AwaitLog("one type and collation")
}
