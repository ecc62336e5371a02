package redisstore

import (
	"crypto/tls"
	"errors"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/cachecanal/cachecanal/internal/mark"
)

// ErrUnreachable is wrapped by errors that waiting may cure, as opposed to those that need a person.
var ErrUnreachable = errors.New("unavailable")

// explain names the server, and the fix if there is one.
func explain(addr string, err error) error {
	fix := ""
	switch {
	case err == nil:
		return nil
	case redis.IsAuthError(err), strings.Contains(err.Error(), "without any password configured"):
		fix = "correct redis.username and redis.password"
	case redis.IsPermissionError(err):
		fix = "ACL SETUSER <user> +unlink +scan +info +time +get +set +hset +hgetall +hdel, with the keys ~" +
			mark.Prefix + "* and those of the rules"
	case errors.As(err, new(*tls.CertificateVerificationError)):
		fix = "set redis.tls.ca_file to the server's authority, and redis.tls.server_name to a name in its certificate"
	case strings.Contains(err.Error(), "DB index is out of range"):
		fix = "correct redis.db"
	default:
		return fmt.Errorf("Redis at %s is %w: %w", addr, ErrUnreachable, err)
	}
	return fmt.Errorf("Redis at %s refuses: %w; fix: %s", addr, err, fix)
}

// refusesKey reports whether the server objects to a key, and would take others.
func refusesKey(err error) bool {
	return err != nil && redis.IsPermissionError(err) && strings.Contains(err.Error(), "key")
}
