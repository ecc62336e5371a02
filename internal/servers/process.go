// Package servers starts real MySQL, MariaDB and Redis servers, and an in-process kfake broker, on free
// loopback ports. The tests and the demo use it; the cachecanal binary does not.
package servers

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"
)

// Host is the address that every server listens on.
const Host = "127.0.0.1"

// ErrNotInstalled is wrapped by the error for a server whose program cannot be found.
var ErrNotInstalled = errors.New("is not installed (`make test` installs it)")

// Until polls check until it returns nil, and returns its last error once limit has passed.
func Until(limit time.Duration, check func() error) error {
	deadline := time.Now().Add(limit)
	for {
		err := check()
		if err == nil {
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("after %s: %w", limit, err)
		}
		time.Sleep(20 * time.Millisecond)
	}
}

// Process is a child process whose output goes to a file. It can be started again after it has ended.
type Process struct {
	Command []string
	Env     []string // added to the parent's environment
	LogPath string

	cmd    *exec.Cmd
	exited chan struct{}
}

// Start launches the process.
func (p *Process) Start() error {
	log, err := os.OpenFile(p.LogPath, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(p.Command[0], p.Command[1:]...)
	cmd.Env = append(os.Environ(), p.Env...)
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = log, log, childAttributes()
	if err := cmd.Start(); err != nil {
		return err
	}
	exited := make(chan struct{})
	p.cmd, p.exited = cmd, exited
	go func() {
		_ = cmd.Wait() // Wait reads the status from ProcessState.
		close(exited)
	}()
	return nil
}

// PID returns the id of the process that was started last.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Alive reports whether the process has been started and has not ended.
func (p *Process) Alive() bool {
	select {
	case <-p.exited:
		return false
	default:
		return p.cmd != nil
	}
}

// Signal sends a signal to the process, if it is running.
func (p *Process) Signal(signal syscall.Signal) {
	if p.cmd != nil {
		_ = p.cmd.Process.Signal(signal) // It may have just ended.
	}
}

// Kill ends the process with SIGKILL and waits for it.
func (p *Process) Kill() {
	if p.cmd != nil {
		p.Signal(syscall.SIGKILL)
		<-p.exited
	}
}

// Wait returns the exit status. It kills a process that is still running after limit, and returns -1.
func (p *Process) Wait(limit time.Duration) int {
	select {
	case <-p.exited:
	case <-time.After(limit):
		p.Kill()
	}
	return p.cmd.ProcessState.ExitCode()
}

// Stop sends SIGTERM and returns the exit status.
func (p *Process) Stop() int {
	p.Signal(syscall.SIGTERM)
	return p.Wait(30 * time.Second)
}

// Output returns all that the process has printed, over all its runs.
func (p *Process) Output() string {
	text, _ := os.ReadFile(p.LogPath) // No file yet is no output yet.
	return string(text)
}

// startAndAwait starts the process and waits until ready passes, or the process ends.
func (p *Process) startAndAwait(ready func() error) error {
	if err := p.Start(); err != nil {
		return err
	}
	err := Until(2*time.Minute, func() error {
		if !p.Alive() {
			return nil
		}
		return ready()
	})
	if err == nil && !p.Alive() {
		err = errors.New("it exited")
	}
	if err != nil {
		p.Kill()
		return fmt.Errorf("start %s: %w\n%s", p.Command[0], err, p.Output())
	}
	return nil
}
