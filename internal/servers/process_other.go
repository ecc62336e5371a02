//go:build !linux

package servers

import "syscall"

// A child has its own process group, so that Ctrl-C reaches only the parent, which cleans up in order.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true}
}
