package e2e

import (
	"errors"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/cachecanal/cachecanal/internal/servers"
	"github.com/cachecanal/cachecanal/internal/servertest"
)

func TestEveryProblemIsListedAtOnce(t *testing.T) {
	eachFlavor(t, func(t *testing.T, flavor servers.Flavor) {
		w := newWorld(t, flavor, "--binlog-format=STATEMENT", "--binlog-ignore-db=shop", "--log-slave-updates=OFF",
			"--performance-schema=OFF", "--loose-gtid-mode=OFF")
		w.createUsers(1)
		silent := servertest.Link(t, w.database.Addr)
		silent.Cut()
		require.NoError(t, w.database.ReplicateFrom(&servers.Database{Addr: silent.Addr}))
		w.sql("REVOKE REPLICATION SLAVE ON *.* FROM cachecanal@localhost, cachecanal@'127.0.0.1'")
		w.redis("CONFIG SET requirepass another")
		w.daemon.Set("redis.password", servers.Password)
		w.daemon.Set("kafka.brokers", brokerThatRefusesLogins(t).Addr)
		w.daemon.Set("kafka.sasl", map[string]any{"mechanism": "plain", "username": servers.User, "password": servers.Password})
		w.daemon.Rule("shop.usres", "account:{id}")
		w.daemon.Rule("shop.users", "name:{nick}")

		problems := []string{
			`binlog_format is STATEMENT.*\s+fix: .*SET \w+ binlog_format = 'ROW'`,
			`binlog-ignore-db=shop.*\s+fix: remove it`,
			`replica that does not log what it applies.*\s+fix: .*log_\w+_updates=ON`,
			`may not read the binlog.*\s+fix: SET sql_log_bin = 0; GRANT REPLICATION SLAVE`,
			`no table matches shop.usres.*shop.users.*\s+fix: `,
			`no column nick.*\s+fix: `,
			`WRONGPASS.*\s+fix: correct redis.username and redis.password`,
			`Kafka at .*\s+fix: .*kafka.sasl`,
		}
		if flavor == servers.MySQL {
			problems = append(problems, `no way to tell when a commit is visible.*\s+fix: set performance_schema=ON`)
		}
		expect := func(command string, status int) {
			result := w.daemon.Run(command)
			require.Equal(t, status, result.Status, result.Output())
			for _, problem := range problems {
				require.Regexp(t, problem, result.Output(), command)
			}
		}
		expect("check", 1)
		expect("run", 1)
		w.daemon.Rule("shop.users", "user:{id")
		problems = append(problems, `user:\{id".*\s+fix: `)
		expect("check", 2)
		expect("run", 2)
	})
}

// brokerThatRefusesLogins answers as Apache Kafka does to a wrong password. Left alone, kfake would hang up.
func brokerThatRefusesLogins(t *testing.T) *servers.Kafka {
	broker := servertest.Kafka(t, kfake.EnableSASL())
	broker.ControlKey(int16(kmsg.SASLAuthenticate), func(request kmsg.Request) (kmsg.Response, error, bool) {
		broker.KeepControl()
		response := request.ResponseKind().(*kmsg.SASLAuthenticateResponse)
		response.ErrorCode = kerr.SaslAuthenticationFailed.Code
		return response, nil, true
	})
	return broker
}

var suggestedGrant = regexp.MustCompile(`GRANT [A-Z ]+ ON \S+ TO '[^']+'@'[^']+'`)

func TestTheSuggestedGrantsAreEnough(t *testing.T) {
	eachFlavor(t, func(t *testing.T, flavor servers.Flavor) {
		w := newWorld(t, flavor)
		w.createUsers(1)
		accounts := "bare@localhost, bare@'127.0.0.1'"
		w.sql("CREATE USER " + accounts)
		defer w.sql("DROP USER " + accounts)
		w.daemon.Set("mysql.user", "bare")
		w.daemon.Set("mysql.password", "")
		grants := suggestedGrant.FindAllString(w.daemon.Run("check").Output(), -1)
		require.NotEmpty(t, grants)
		for _, grant := range grants {
			w.sql(grant)
		}
		w.daemon.Start()
		w.goes("user:1")
		w.change("id=1")
		w.expect()
	})
}

func TestCheckFailsAndRunWaitsWhileServersAreUnreachable(t *testing.T) {
	w := usersWorld(t, 1, "kafka")
	w.goes("user:1")
	w.links["mysql"].Cut()
	w.links["redis"].Cut()
	w.down("kafka")
	result := w.daemon.Run("check")
	require.Equal(t, 1, result.Status)
	for _, server := range []string{"MySQL", "Redis", "Kafka"} {
		require.Contains(t, result.Stdout, "FAIL  "+server)
	}

	w.daemon.Launch("run")
	w.daemon.AwaitLog("waiting for MySQL")
	w.unready("MySQL")
	require.Zero(t, w.daemon.Stop(), "a stop while waiting is no failure")
	w.daemon.Launch("run")
	w.links["mysql"].Mend()
	w.unready("Redis")
	status, _, err := w.daemon.Get("/healthz")
	require.NoError(t, err)
	require.Equal(t, 200, status)
	w.links["redis"].Mend()
	w.expect()
}

func TestCheckChangesNothing(t *testing.T) {
	w := usersWorld(t, 1, "kafka")
	w.stays("user:1")
	changes := func() string {
		return w.shards[0].Client.InfoMap(t.Context(), "persistence").Item("Persistence", "rdb_changes_since_last_save") +
			w.query(w.main, "SELECT @@gtid_binlog_pos")[0]
	}
	before := changes()
	w.noted("user:{id}  ->  user:1")
	require.Equal(t, before, changes())
	require.NoDirExists(t, w.daemon.StateDir)
	require.Nil(t, w.kafka.TopicInfo("cachecanal.default.retry"))
}

func TestTheFixForARuleThatAMigrationBrokeWorks(t *testing.T) {
	w := usersWorld(t, 1)
	w.sql("ALTER TABLE users ADD email VARCHAR(9)")
	rule := w.daemon.Rule("shop.users", "name:{id}", "email:{email}")
	w.daemon.Start()
	reload := func(times int) {
		w.daemon.WriteConfig()
		require.NoError(t, exec.Command("sh", "-c", regexp.MustCompile(`kill -HUP \d+`).FindString(w.daemon.Output())).Run())
		servertest.Eventually(t, func() error {
			if strings.Count(w.daemon.Output(), `msg="following the binlog"`) <= times {
				return errors.New("it has not reloaded")
			}
			return nil
		})
		w.expect()
	}

	w.sql("ALTER TABLE users DROP email")
	w.daemon.AwaitLog("shop.users has no column email; fix: remove email:{email} from the rule, or have it name one of these: id, n; then reload")
	rule["keys"] = []string{"name:{id}"}
	reload(1)

	w.sql("RENAME TABLE users TO people")
	w.daemon.AwaitLog("no table matches shop.users any more; fix: if it was renamed, give its new name in the rule's table")
	rule["table"] = "shop.people"
	reload(2)
	w.goes("name:1")
	w.sql("UPDATE people SET n=1")
	w.expect()
}
