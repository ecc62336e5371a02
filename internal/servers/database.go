package servers

import (
	"crypto/sha256"
	"database/sql"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/go-sql-driver/mysql"
	"github.com/gofrs/flock"
)

// Flavor is a kind of database server.
type Flavor string

// The flavors that can be started.
const (
	MySQL   Flavor = "mysql"
	MariaDB Flavor = "mariadb"
)

// Flavors lists both.
var Flavors = []Flavor{MySQL, MariaDB}

// Every database has this account, with the three grants that the daemon needs and no others.
const (
	User     = "cachecanal"
	Password = "secret-pw"
)

// Database is a MySQL or MariaDB server with a row-format binlog, and otherwise its stock behaviour.
// Its root account has no password.
type Database struct {
	Process
	Flavor Flavor
	Addr   string
	// Root is a pool of root connections.
	Root *sql.DB

	dir string
}

// StartDatabase starts a server in a new folder under parent, with the given command-line options.
func StartDatabase(parent string, flavor Flavor, options ...string) (*Database, error) {
	d, err := newDatabase(parent, flavor, options)
	if err != nil {
		return nil, err
	}
	if err := d.Start(); err != nil {
		return nil, err
	}
	if err := d.createAccount(); err != nil {
		d.Close()
		return nil, err
	}
	return d, nil
}

// newDatabase makes a server's folder and its command line.
func newDatabase(parent string, flavor Flavor, options []string) (*Database, error) {
	program, err := flavor.program()
	if err != nil {
		return nil, err
	}
	pristine, err := pristineData(flavor, program, options)
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(parent, string(flavor))
	if err != nil {
		return nil, err
	}
	d := &Database{Flavor: flavor, Addr: FreeAddr(), dir: dir}
	data := d.dataDir()
	if err := os.CopyFS(data, os.DirFS(pristine)); err != nil {
		return nil, err
	}
	// The socket's path is relative to the data folder, since a temporary folder's can be too long for one.
	d.Command = slices.Concat([]string{program}, flavor.baseOptions(data), []string{
		"--bind-address=" + Host, "--port=" + Port(d.Addr), "--server-id=" + Port(d.Addr), "--socket=s",
		"--tmpdir=" + dir, "--character-set-server=utf8mb4",
	}, flavor.runOptions(), options)
	d.LogPath = filepath.Join(dir, "log")
	d.Root, err = sql.Open("mysql", d.RootDSN(""))
	return d, err
}

func (d *Database) dataDir() string { return filepath.Join(d.dir, "data") }

// Start starts the server again after Kill, and waits until it answers.
func (d *Database) Start() error { return d.startAndAwait(d.Root.Ping) }

// Close kills the server and removes its data.
func (d *Database) Close() {
	_ = d.Root.Close()
	d.Kill()
	_ = os.RemoveAll(d.dir)
}

// RootDSN returns the go-sql-driver DSN of the root account, in the given database or in none.
func (d *Database) RootDSN(database string) string {
	config := mysql.NewConfig()
	config.User, config.Net, config.Addr, config.DBName = "root", "tcp", d.Addr, database
	config.MultiStatements, config.InterpolateParams = true, true
	return config.FormatDSN()
}

func (d *Database) createAccount() error {
	script := "SET sql_log_bin=0;"
	for _, host := range []string{"localhost", Host} {
		script += fmt.Sprintf("CREATE USER %s@'%s' IDENTIFIED BY '%s';", User, host, Password)
		script += fmt.Sprintf("GRANT REPLICATION SLAVE, REPLICATION CLIENT, SELECT ON *.* TO %s@'%s';", User, host)
	}
	_, err := d.Root.Exec(script + "SET sql_log_bin=1")
	return err
}

func (f Flavor) program() (string, error) {
	if f == MariaDB {
		return Program("MARIADBD", "mariadbd")
	}
	return Program("MYSQLD", "mysqld")
}

// baseOptions apply to creating the data folder and to running on it. Small redo logs make it quick to copy.
func (f Flavor) baseOptions(data string) []string {
	options := []string{"--no-defaults", "--datadir=" + data}
	if os.Geteuid() == 0 {
		options = append(options, "--user=root")
	}
	if f == MariaDB {
		return append(options, "--innodb-log-file-size=32M")
	}
	return append(options, "--innodb-redo-log-capacity=32M")
}

func (f Flavor) runOptions() []string {
	if f == MariaDB {
		return []string{"--log-bin=binlog", "--binlog-format=ROW"}
	}
	// The redo log's own threads spin, which only pays with many cores.
	return []string{"--loose-mysqlx=OFF", "--innodb-log-writer-threads=OFF"}
}

// pristineData returns a freshly initialised data folder to copy. Making one takes many seconds, so it is kept.
func pristineData(flavor Flavor, program string, options []string) (string, error) {
	fixedAtCreation := slices.DeleteFunc(slices.Clone(options), func(option string) bool {
		return !strings.HasPrefix(option, "--lower-case")
	})
	info, err := os.Stat(program)
	if err != nil {
		return "", err
	}
	id := sha256.Sum256(fmt.Append(nil, program, info.ModTime().Unix(), info.Size(), fixedAtCreation))
	dir := filepath.Join(cacheDir(), "data", fmt.Sprintf("%s-%x", flavor, id[:6]))
	if err := os.MkdirAll(filepath.Dir(dir), 0o700); err != nil {
		return "", err
	}
	lock := flock.New(dir + ".lock")
	if err := lock.Lock(); err != nil {
		return "", err
	}
	defer lock.Close()
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}

	partial := dir + ".partial"
	if err := os.RemoveAll(partial); err != nil {
		return "", err
	}
	installer, arguments := program, append(flavor.baseOptions(partial), fixedAtCreation...)
	if flavor == MariaDB {
		installer = filepath.Join(filepath.Dir(program), "..", "bin", "mariadb-install-db")
		arguments = append(arguments, "--auth-root-authentication-method=normal", "--skip-test-db")
	} else {
		arguments = append(arguments, "--initialize-insecure")
	}
	if output, err := exec.Command(installer, arguments...).CombinedOutput(); err != nil {
		return "", fmt.Errorf("initialise %s: %w\n%s", flavor, err, output)
	}
	// Each copy must make a server UUID of its own.
	if err := os.RemoveAll(filepath.Join(partial, "auto.cnf")); err != nil {
		return "", err
	}
	return dir, os.Rename(partial, dir)
}
