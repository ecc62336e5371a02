// Package trouble logs a condition that lasts: when it begins, now and then while it goes on, and when it ends.
package trouble

import (
	"errors"
	"log/slog"
	"sync"
	"time"
)

const reminderPeriod = time.Minute

// Log is one such condition. It can be shared between goroutines.
type Log struct {
	logger       *slog.Logger
	began, ended string

	mu              sync.Mutex
	err             error
	since, reminded time.Time
}

// New returns a condition with its two messages.
func New(logger *slog.Logger, began, ended string) *Log {
	return &Log{logger: logger, began: began, ended: ended}
}

// Set records the outcome of the latest attempt.
func (l *Log) Set(err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	lasted := func() time.Duration { return time.Since(l.since).Round(time.Millisecond) }
	switch {
	case err != nil && l.err == nil:
		l.since, l.reminded = time.Now(), time.Now()
		l.logger.Warn(l.began, "error", err)
	case err != nil && time.Since(l.reminded) >= reminderPeriod:
		l.reminded = time.Now()
		l.logger.Warn(l.began, "error", err, "for", lasted())
	case err == nil && l.err != nil:
		l.logger.Info(l.ended, "after", lasted())
	}
	l.err = err
}

// Err returns the latest attempt's error.
func (l *Log) Err() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.err
}

// ErrUnreachable is wrapped by errors that waiting may cure, as opposed to those that need a person.
var ErrUnreachable = errors.New("unavailable")
