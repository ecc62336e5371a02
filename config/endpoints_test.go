package config_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/cachecanal/cachecanal/config"
)

func TestEndpointsSayWhichCacheIsMeant(t *testing.T) {
	file := config.File{
		MySQL: config.MySQL{Addr: "db:3306", Password: "secret"},
		Redis: config.Redis{Addrs: []string{"a:26379", "b:26379"}, MasterName: "main", DB: 2},
	}
	assert.Equal(t, "MySQL at db:3306 → Redis database 2 (main), by the sentinels at a:26379, b:26379", file.Endpoints().String())
}
