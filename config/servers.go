package config

import (
	"errors"
	"strconv"
)

// Servers checks the addresses, accounts and TLS of settings that came from somewhere other than a file, which origin
// names in messages. Paths are relative to the working directory.
func Servers(origin string, file File) (*Config, error) {
	d := &decoder{path: origin, lines: map[string]int{}, failed: map[string]bool{}}
	c := &Config{File: file}
	if _, err := strconv.Atoi(c.Listen); err != nil && c.Listen != "" && c.Listen[0] != ':' {
		c.Listen = d.address("listen", c.Listen, "9180")
	}
	d.resolveMySQL(c)
	d.resolveRedis(c)
	return c, errors.Join(d.errs...)
}
