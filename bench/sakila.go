package main

import (
	"database/sql"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/cachecanal/cachecanal/internal/text"
)

// popular is how many films, actors and customers have their pages cached. The writes are to those too.
const popular = 50

// sakilaPages are cached for each {id} from 1 to ids. A list's first three pages are.
var sakilaPages = []struct {
	key   string
	ids   int
	query []string
}{
	{"film:{id}", popular, []string{
		`SELECT f.title, f.description, f.rating, f.rental_rate, l.name FROM film f JOIN language l USING (language_id) WHERE f.film_id = {id}`,
		`SELECT a.first_name, a.last_name FROM film_actor fa JOIN actor a USING (actor_id) WHERE fa.film_id = {id} ORDER BY a.actor_id`,
		`SELECT c.name FROM category c WHERE c.category_id IN (SELECT category_id FROM film_category WHERE film_id = {id}) ORDER BY c.name`,
	}},
	{"shelf:{id}", popular, []string{`SELECT i.store_id, COUNT(*) FROM inventory i WHERE i.film_id = {id}
		AND NOT EXISTS (SELECT 1 FROM rental r WHERE r.inventory_id = i.inventory_id AND r.return_date IS NULL) GROUP BY i.store_id ORDER BY 1`}},
	{"actor:{id}", popular, []string{`SELECT a.first_name, a.last_name, f.title, f.release_year FROM actor a
		LEFT JOIN film_actor fa ON fa.actor_id = a.actor_id LEFT JOIN film f ON f.film_id = fa.film_id WHERE a.actor_id = {id} ORDER BY f.film_id`}},
	{"genre:{id}:from:{skip}", 16, []string{`SELECT f.title, f.rating, f.rental_rate FROM film_category fc JOIN film f USING (film_id)
		WHERE fc.category_id = {id} ORDER BY f.title, f.film_id LIMIT 10 OFFSET {skip}`}},
	{"account:{id}", popular, []string{`SELECT c.first_name, c.last_name, c.email, a.address, a.phone, t.city, n.country FROM customer c
		JOIN address a USING (address_id) JOIN city t USING (city_id) JOIN country n USING (country_id) WHERE c.customer_id = {id}`}},
	{"history:{id}", popular, []string{`SELECT r.rental_id, f.title, r.return_date FROM rental r JOIN inventory i USING (inventory_id)
		JOIN film f USING (film_id) WHERE r.customer_id = {id} ORDER BY r.rental_id DESC LIMIT 10`}},
	{"borrowed:{id}", popular, []string{`SELECT f.title, f.rental_duration FROM rental r JOIN inventory i USING (inventory_id)
		JOIN film f USING (film_id) WHERE r.customer_id = {id} AND r.return_date IS NULL ORDER BY r.rental_id`}},
	{"spent:{id}", popular, []string{`SELECT COUNT(*), SUM(amount) FROM payment WHERE customer_id = {id}`}},
	{"store:{id}", 2, []string{`SELECT m.first_name, a.address, (SELECT COUNT(*) FROM inventory i WHERE i.store_id = s.store_id) FROM store s
		JOIN staff m ON m.staff_id = s.manager_staff_id JOIN address a ON a.address_id = s.address_id WHERE s.store_id = {id}`}},
	{"home:newest", 1, []string{`SELECT film_id, title FROM film WHERE rating <> 'NC-17' ORDER BY film_id DESC LIMIT 10`}},
}

// In sakilaWrites, {a} and {b} are popular ids, and {n} is the write's number.
var sakilaWrites = []string{
	"INSERT INTO rental (rental_date, inventory_id, customer_id, staff_id) VALUES (NOW(), 3 * {a} + {n} % 3, {b}, 1)",
	"INSERT INTO payment (customer_id, staff_id, amount, payment_date) VALUES ({a}, 1, 2.99, NOW())",
	"UPDATE rental SET return_date = '2026-01-01' WHERE return_date IS NULL ORDER BY rental_id DESC LIMIT 1",
	"UPDATE payment SET amount = amount + 1 WHERE customer_id = {a} ORDER BY payment_id LIMIT 1",
	"DELETE FROM rental WHERE customer_id = {a} AND return_date IS NOT NULL ORDER BY rental_id DESC LIMIT 1", // Its payment is SET NULL.
	"UPDATE customer SET email = 'customer{n}@example.com' WHERE customer_id = {a}",
	"UPDATE customer SET active = NOT active WHERE customer_id = {a}",
	"UPDATE address a JOIN customer c USING (address_id) SET a.address = '{n} High Street', a.city_id = {b} WHERE c.customer_id = {a}",
	"UPDATE city SET city = 'Town {n}' WHERE city_id = {a}",
	"UPDATE country SET country = 'Land {n}' WHERE country_id = {a}",
	"UPDATE film SET title = CONCAT(title, ' II') WHERE film_id = {a}",
	"UPDATE film SET description = 'Blurb {n}' WHERE film_id = {a}",
	"UPDATE film SET rental_rate = rental_rate + 0.5 WHERE film_id BETWEEN {a} AND {a} + 4",
	"UPDATE film SET replacement_cost = replacement_cost + 1 WHERE rating = 'PG'",
	"INSERT INTO film (title, language_id) VALUES ('PREMIERE {n}', 1)",
	"UPDATE actor SET first_name = 'STAR {n}' WHERE actor_id = {a}",
	"REPLACE INTO film_actor (actor_id, film_id) VALUES ({a}, {b})",
	"UPDATE film_category SET category_id = 1 + category_id % 16 WHERE film_id = {a}",
	"UPDATE category SET name = 'Genre {n}' WHERE category_id = 1 + {a} % 16",
	"INSERT INTO inventory (film_id, store_id) VALUES ({a}, 1 + {b} % 2)",
}

// needlessDeletes counts the deleted keys whose queries give the same answer after a write as before it.
func needlessDeletes(r *rig) {
	if *sakila == "" {
		fmt.Println("\nNeedless deletes on Sakila: not run, since -sakila names no folder. docs/performance.md says where to get one.")
		return
	}
	r.loadSakila()
	db := must(sql.Open("mysql", r.database.RootDSN("sakila")))
	defer db.Close()
	rules, queries := sakilaKeys()
	keys, tables := slices.Collect(maps.Keys(queries)), map[string][]string{}
	checksums := map[string]string{}
	for key, query := range queries {
		for _, match := range tableName.FindAllStringSubmatch(query, -1) {
			tables[key], checksums[match[1]] = append(tables[key], match[1]), "CHECKSUM TABLE "+match[1]
		}
	}
	changedKeys, changedTables := watchAnswers(db, queries), watchAnswers(db, checksums)
	r.emptyCache()
	d := r.configure(map[string]any{"second_delete": "0s"}, rules...) // It would be taken for the next write's.
	p := d.start()
	defer p.Kill()
	r.awaitMark(p)

	random, writes, sweeps := rand.New(rand.NewPCG(1, 1)), scaled(5*len(sakilaWrites)), d.sweeps()
	var changed, stale, needless, byTable int
	for n := range writes {
		r.cache(keys)
		pick := func() string { return strconv.Itoa(1 + random.IntN(popular)) }
		must(db.Exec(strings.NewReplacer("{a}", pick(), "{b}", pick(), "{n}", strconv.Itoa(n)).Replace(sakilaWrites[n%len(sakilaWrites)])))
		r.awaitMark(p)
		values := must(r.redis.Client.MGet(ctx, keys...).Result())
		wrong, touched := changedKeys(), changedTables()
		changed += len(wrong)
		for i, key := range keys {
			if wrong[key] && values[i] != nil {
				stale++
			}
			if !wrong[key] && values[i] == nil {
				needless++
			}
			if !wrong[key] && slices.ContainsFunc(tables[key], func(table string) bool { return touched[table] }) {
				byTable++
			}
		}
	}
	fmt.Printf("\nNeedless deletes on Sakila, with %s cached before each of %s (one round)\n", text.Count(len(keys), "key"), text.Count(writes, "write"))
	fmt.Printf("  %s changed. Needless deletes: %s by cachecanal, %s by table. Sweeps: %.0f.\n",
		text.Count(changed, "answer"), text.Number(needless), text.Number(byTable), d.sweeps()-sweeps)
	atMost("stale keys", float64(stale), 0)
	const what = "needless deletes, % of those by table"
	atMost(what, 100*float64(needless)/float64(byTable), 10)
	aimAtMost(what, 100*float64(needless)/float64(byTable), 2)
}

var (
	tableName = regexp.MustCompile(`(?:FROM|JOIN) (\w+)`)
	// delimited is a stretch of a script in which the mysql client would end statements with other text.
	delimited = regexp.MustCompile(`(?ms)^DELIMITER (\S+)\s(.*?)^DELIMITER ;\s`)
)

func (r *rig) loadSakila() {
	pool := r.connect() // The scripts change their session.
	defer pool.Close()
	pool.SetMaxOpenConns(1)
	for _, name := range []string{"sakila-schema.sql", "sakila-data.sql"} {
		script := delimited.ReplaceAllStringFunc(string(must(os.ReadFile(filepath.Join(*sakila, name)))), func(stretch string) string {
			parts := delimited.FindStringSubmatch(stretch)
			return strings.ReplaceAll(parts[2], parts[1], ";")
		})
		must(pool.Exec(script))
	}
}

// sakilaKeys returns the rules, and the statements that give each cached key's value.
func sakilaKeys() (rules []rule, queries map[string]string) {
	queries = map[string]string{}
	for _, page := range sakilaPages {
		rules = append(rules, rule{Database: "sakila", Keys: []string{page.key}, Query: page.query})
		for id := 1; id <= page.ids; id++ {
			for _, skip := range []string{"0", "10", "20"} {
				fill := strings.NewReplacer("{id}", strconv.Itoa(id), "{skip}", skip).Replace
				queries[fill(page.key)] = fill(strings.Join(page.query, ";"))
			}
		}
	}
	return rules, queries
}

// watchAnswers returns a function that names the queries whose answers have changed since its last call.
func watchAnswers(db *sql.DB, queries map[string]string) func() map[string]bool {
	answers := map[string]string{}
	changed := func() map[string]bool {
		names := map[string]bool{}
		for name, query := range queries {
			if now := answer(db, query); now != answers[name] {
				names[name], answers[name] = true, now
			}
		}
		return names
	}
	changed()
	return changed
}

// answer returns all the rows of all the statements as text.
func answer(db *sql.DB, statements string) string {
	rows := must(db.Query(statements))
	defer rows.Close()
	var all []byte
	for more := true; more; more = rows.NextResultSet() {
		for rows.Next() {
			all = fmt.Appendf(all, "%q", scanRow(rows))
		}
		all = append(all, ';')
	}
	check(rows.Err())
	return string(all)
}
