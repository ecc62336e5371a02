package live

import (
	"context"
	"crypto/tls"
	"database/sql"
	"fmt"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/redis/go-redis/v9"
)

// Server is an address and an account.
type Server struct {
	Addr, User, Password string
	TLS                  bool
}

// connectMySQL returns a pool whose default database is the given one.
func connectMySQL(ctx context.Context, server Server, database string) (*sql.DB, error) {
	config := mysql.NewConfig()
	config.Net, config.Addr, config.DBName = "tcp", server.Addr, database
	config.User, config.Passwd = server.User, server.Password
	config.Timeout, config.ReadTimeout, config.WriteTimeout = 10*time.Second, time.Minute, time.Minute
	config.Params = map[string]string{"autocommit": "1"}
	if server.TLS {
		config.TLSConfig = "true"
	}
	connector, err := mysql.NewConnector(config)
	if err != nil {
		return nil, err
	}
	db := sql.OpenDB(connector)
	if err := db.PingContext(ctx); err != nil {
		_ = db.Close()
		return nil, fmt.Errorf("connect to MySQL at %s: %w", server.Addr, err)
	}
	return db, nil
}

// connectRedis returns a client of the server, or of its cluster if it is a node of one.
func connectRedis(ctx context.Context, server Server) (redis.UniversalClient, error) {
	options := &redis.UniversalOptions{
		Addrs: []string{server.Addr}, Username: server.User, Password: server.Password, ContextTimeoutEnabled: true,
	}
	if server.TLS {
		options.TLSConfig = &tls.Config{}
	}
	node := redis.NewUniversalClient(options)
	defer node.Close()
	info, err := node.Info(ctx, "cluster").Result()
	if err != nil {
		return nil, fmt.Errorf("connect to Redis at %s: %w", server.Addr, err)
	}
	options.IsClusterMode = strings.Contains(info, "cluster_enabled:1")
	return redis.NewUniversalClient(options), nil
}
