package report

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/cachecanal/cachecanal/canal"
	"github.com/cachecanal/cachecanal/internal/theme"
	"github.com/cachecanal/cachecanal/internal/trouble"
	"github.com/cachecanal/cachecanal/report/audit"
)

// ticksPerLimit is how often a wait is looked at. Ticks are counted, and not time, since the process may be suspended.
const ticksPerLimit = 30

const seeToServer = "see that it is up, reachable and not blocked, and run the report again"

// Watchdog bounds how long a report waits for one answer. A step of many slow queries can take any time.
type Watchdog struct {
	Source *canal.Source
	Limit  time.Duration

	silentTicks atomic.Int32
}

// Answered is for [audit.Config.OnAnswer].
func (w *Watchdog) Answered() { w.silentTicks.Store(0) }

// Prepare runs the step that makes the auditor. What that reads outside the source's pool has a limit of its own.
func (w *Watchdog) Prepare(ctx context.Context, step func(context.Context) (*audit.Auditor, error)) (*audit.Auditor, error) {
	return await(ctx, w, false, step)
}

// await runs step until it ends, ctx does, or the limit passes with no answer. It then leaves the step behind, since
// a rollback on a connection that hangs heeds no context.
func await[T any](ctx context.Context, w *Watchdog, readsCache bool, step func(context.Context) (T, error)) (none T, _ error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var value T
	done := make(chan error, 1)
	w.Answered()
	go func() {
		var err error
		value, err = step(ctx)
		done <- err
	}()
	ticker := time.NewTicker(max(w.Limit/ticksPerLimit, time.Millisecond))
	defer ticker.Stop()
	for {
		select {
		case err := <-done:
			return value, err
		case <-ctx.Done():
			return none, ctx.Err()
		case <-ticker.C:
		}
		switch inMySQL := w.Source.DB().Stats().InUse > 0; {
		case !inMySQL && !readsCache:
			w.Answered()
		case w.silentTicks.Add(1) <= ticksPerLimit:
		case inMySQL:
			return none, fmt.Errorf("MySQL at %s gave no answer for %s; fix: see that it is up, and look for a lock with SHOW PROCESSLIST; "+
				"if a verify query is only slow, raise --timeout", w.Source.Addr(), theme.Duration(w.Limit))
		default:
			//nolint:staticcheck // Redis is a name.
			return none, fmt.Errorf("Redis gave no answer for %s; fix: %s", theme.Duration(w.Limit), seeToServer)
		}
	}
}

// Explain gives a fix to an error that ended a report, if it has none.
func (w *Watchdog) Explain(err error) error {
	switch {
	case err == nil || strings.Contains(err.Error(), "; fix: "):
		return err
	case errors.Is(err, mysql.ErrInvalidConn): // The driver's word for both.
		return fmt.Errorf("MySQL at %s hung up or gave no answer; fix: %s", w.Source.Addr(), seeToServer)
	case errors.Is(err, os.ErrDeadlineExceeded), errors.Is(err, trouble.ErrUnreachable):
		return fmt.Errorf("%w; fix: %s", err, seeToServer)
	}
	return fmt.Errorf("%w; fix: run cachecanal check, mend what it finds, and run the report again", err)
}
