package canal

import (
	"crypto/tls"
	"errors"
	"fmt"

	"github.com/go-sql-driver/mysql"
)

// explainLogin turns a failure to connect into a refusal with its fix, or marks it as worth waiting for.
func (s *Source) explainLogin(err error) error {
	const (
		hostNotAllowed, aborted, noPassword, needsTLS = 1130, 1184, 1698, 3159
		expired, expiredAtLogin                       = 1820, 1862
		offline                                       = 3032
		locked, lockedOnMariaDB                       = 3118, 4151
	)
	fix := ""
	// A statement with a password in it could not be pasted as it stands, so those fixes are in words.
	switch errorNumber(err) {
	case errLoginDenied, noPassword:
		fix = "correct mysql.user and mysql.password, and set mysql.tls if the account requires it"
	case hostNotAllowed:
		fix = "create the account for this machine's address, with the password in mysql.password; check then names its grants"
	case needsTLS:
		fix = "set mysql.tls"
	case expired, expiredAtLogin:
		fix = "give the account a new password, and put that in mysql.password"
	case locked, lockedOnMariaDB:
		// The server does not say which host the account has.
		fix = "SELECT CONCAT('ALTER USER ', GROUP_CONCAT(QUOTE(User), '@', QUOTE(Host)), ' ACCOUNT UNLOCK') INTO @unlock " +
			"FROM mysql.user WHERE User = " + quoteString(s.config.User) + "; PREPARE statement FROM @unlock; EXECUTE statement"
	case offline:
		return fmt.Errorf("%w; fix: SET GLOBAL offline_mode = OFF; -- on it, if it is to serve; or use another server. "+
			"A replication group puts a member that it has expelled in this mode", s.unreachable(err))
	case aborted: // A server that is shutting down says the same.
		return fmt.Errorf("%w; fix: if init_connect has failed, grant the account what its statements need", s.unreachable(err))
	}
	if errors.Is(err, mysql.ErrNoTLS) {
		fix = "give the server a certificate, or remove mysql.tls"
	}
	if errors.As(err, new(*tls.CertificateVerificationError)) {
		fix = "set mysql.tls.ca_file to the server's authority, and mysql.tls.server_name to a name in its certificate"
	}
	if fix == "" {
		return s.unreachable(err)
	}
	return fmt.Errorf("cannot log in to MySQL at %s: %w; fix: %s", s.config.Addr, err, fix)
}
