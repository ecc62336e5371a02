package query

import (
	"flag"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/cachecanal/cachecanal/canal"
)

var update = flag.Bool("update", false, "rewrite testdata/plans.txt with what the planner gives")

// shop has tables as "name: column type, ...". The first column is the primary key, and a type that ends in ? is nullable.
var shop = catalogOf(
	"users: id int, name varchar, email varchar, team_id int?, boss_id int?, active tinyint, deleted_at datetime?, seen int",
	"teams: id bigint, name varchar, code binary",
	"orders: id int, user_id int, seller_id int?, state varchar, total decimal, placed timestamp, note text?, rate double",
	"items: id int, order_id int, product_id int, qty int",
	"products: id int, title varchar, sku varbinary, owner text",
	"likes: id int, product_id int, user_id int",
	"boards: id int, tenant int, name varchar",
	"lists: id int, tenant int, board_id int",
	"cards: id int, tenant int, list_id int, body text",
)

func catalogOf(tables ...string) *canal.Catalog {
	catalog := &canal.Catalog{Tables: map[string]*canal.Table{}, Views: map[string]string{
		"`shop`.`paid`": "select `o`.`id` AS `id`,`o`.`user_id` AS `buyer`,`o`.`total` AS `total`,`o`.`note` AS `note` " +
			"from `shop`.`orders` `o` where (`o`.`state` = 'paid')",
		"`shop`.`spent`":  "select buyer, sum(total) AS sum from paid group by buyer",
		"`shop`.`hidden`": "",
		"`shop`.`scored`": "select `shop`.`score`(id) AS s from users",
		"`shop`.`circle`": "select * from circle",
	}}
	for _, line := range tables {
		name, columns, _ := strings.Cut(line, ": ")
		table := &canal.Table{Name: canal.TableName{Database: "shop", Table: name}}
		for definition := range strings.SplitSeq(columns, ", ") {
			var c canal.Column
			c.Name, c.Type, _ = strings.Cut(definition, " ")
			c.Type, c.Nullable = strings.CutSuffix(c.Type, "?")
			switch c.Type {
			case "varchar", "text":
				c.Charset, c.Collation, c.Capacity = "utf8mb4", "utf8mb4_0900_ai_ci", map[string]int{"varchar": 80, "text": 65535}[c.Type]
			case "decimal":
				c.Capacity, c.Scale = 10, 2
			case "binary":
				c.Length = 4
			}
			table.Columns = append(table.Columns, c)
		}
		table.UniqueKeys = [][]string{{table.Columns[0].Name}}
		catalog.Tables[table.Name.Quoted()] = table
	}
	return catalog
}

func idsAreIndexed(_ canal.TableName, columns []string) bool {
	return slices.ContainsFunc(columns, func(name string) bool { return strings.HasSuffix(name, "id") || name == "tenant" })
}

func planOf(statements ...string) (*Plan, error) {
	q, err := Parse("shop", statements)
	if err != nil {
		return nil, err
	}
	return q.Plan(shop, idsAreIndexed)
}

// planCase is a paragraph of testdata/plans.txt: comments, statements, and then the indented outcome.
type planCase struct{ comments, statements, outcome []string }

func planCases(t testing.TB) (cases []planCase) {
	content, err := os.ReadFile("testdata/plans.txt")
	if err != nil {
		t.Fatal(err)
	}
	for paragraph := range strings.SplitSeq(strings.TrimSpace(string(content)), "\n\n") {
		var c planCase
		for line := range strings.SplitSeq(paragraph, "\n") {
			if strings.HasPrefix(line, "#") {
				c.comments = append(c.comments, line)
			} else if outcome, ok := strings.CutPrefix(line, "  "); ok {
				c.outcome = append(c.outcome, outcome)
			} else {
				c.statements = append(c.statements, line)
			}
		}
		cases = append(cases, c)
	}
	return cases
}

func TestPlans(t *testing.T) {
	var paragraphs []string
	for _, c := range planCases(t) {
		var got []string
		if plan, err := planOf(c.statements...); err != nil {
			got = strings.Split("refused: "+err.Error(), "\n")
		} else {
			got = plan.Explain()
			for _, note := range plan.Notes {
				got = append(got, "note: "+note)
			}
			checkPlan(t, plan)
		}
		if !*update && !slices.Equal(got, c.outcome) {
			t.Errorf("%s\ngot:\n  %s\nwant:\n  %s", strings.Join(c.statements, "\n"), strings.Join(got, "\n  "), strings.Join(c.outcome, "\n  "))
		}
		paragraphs = append(paragraphs, strings.Join(slices.Concat(c.comments, c.statements), "\n")+"\n  "+strings.Join(got, "\n  ")+"\n")
	}
	if *update {
		if err := os.WriteFile("testdata/plans.txt", []byte(strings.Join(paragraphs, "\n")), 0o644); err != nil {
			t.Fatal(err)
		}
	}
}

// checkPlan checks what Plan and Route promise of every plan.
func checkPlan(t *testing.T, plan *Plan) {
	t.Helper()
	p := &planner{Plan: plan}
	for _, r := range plan.Routes {
		given := map[int]bool{}
		steps := r.steps()
		for i, step := range steps {
			for _, bind := range step.Binds {
				if given[bind.Parameter] || !writtenAlike(step.Table.Column(bind.Column), plan.Sources[bind.Parameter].Column) {
					t.Errorf("%q binds %+v twice, or by a column unlike its source", plan.Explain(), bind)
				}
				given[bind.Parameter] = true
			}
			if i == 0 {
				continue
			}
			for j, by := range step.By {
				if !alike(step.Table.Column(by), steps[i-1].Table.Column(step.From[j])) {
					t.Errorf("%q joins unlike columns in %s", plan.Explain(), r.Way())
				}
			}
			rest := p.rest(r, i)
			if !slices.ContainsFunc(plan.Routes, func(other *Route) bool { return other.covers(rest) }) {
				t.Errorf("%q has no route for an old row at hop %d of %s", plan.Explain(), i, r.Way())
			}
		}
	}
}
