package config

import (
	"fmt"
	"strings"
)

// Endpoints say which database and which cache a configuration is for. They hold no account and no secret.
type Endpoints struct {
	MySQL string   `json:"mysql"`
	Redis []string `json:"redis"`
	// RedisMaster is set if Redis has the sentinels' addresses.
	RedisMaster string `json:"redis_master_name,omitempty"`
	RedisDB     int    `json:"redis_db"`
}

// Endpoints returns the file's.
func (f File) Endpoints() Endpoints {
	return Endpoints{f.MySQL.Addr, f.Redis.Addrs, f.Redis.MasterName, f.Redis.DB}
}

func (e Endpoints) String() string {
	cache := "Redis"
	if e.RedisDB != 0 {
		cache += fmt.Sprintf(" database %d", e.RedisDB)
	}
	if e.RedisMaster != "" {
		cache += " (" + e.RedisMaster + "), by the sentinels"
	}
	return fmt.Sprintf("MySQL at %s → %s at %s", e.MySQL, cache, strings.Join(e.Redis, ", "))
}
