package strategies

import (
	"context"
	"time"
)

// DoubleDeleteOptions say how the second delete waits.
type DoubleDeleteOptions struct {
	// Delay is the wait between the update and the second delete. The default is 500 ms, the customary guess;
	// `cachecanal sim --sweep` shows what your latencies need.
	Delay time.Duration
	// Watchdog makes the wait twice [Env.SlowestFill], at least Delay (then 50 ms by default) and at most 30 seconds.
	// It measures only this process's reads.
	Watchdog bool
	// Background lets Write return before the wait. [Cache.Close] flushes the deletes, and a crash loses them.
	// Past 10,000 pending, Write waits in line again.
	Background bool
}

const maxWatchdogDelay = 30 * time.Second

// DoubleDelete deletes the keys, updates the row, waits, and deletes them again.
//
// It is unsafe. The second delete removes what racing readers cached only if they were quicker than the wait,
// and only if the writer is still alive.
func DoubleDelete(options DoubleDeleteOptions) Strategy {
	return Strategy{Name: "double-delete", Fill: cacheAside, Write: func(ctx context.Context, u *Update) {
		_ = u.Store.Delete(ctx, u.Keys())
		u.Run(ctx)
		delay, keys := options.delay(u.Env), u.Keys()
		deleteAgain := func() { _ = u.Store.Delete(ctx, keys) }
		if options.Background && u.Later(delay, deleteAgain) {
			return
		}
		// A caller that stops waiting does not shorten the delay, if the background has room.
		start := u.Runtime.Now()
		if u.Runtime.Sleep(ctx, delay) == nil || !u.Later(delay-u.Runtime.Now().Sub(start), deleteAgain) {
			deleteAgain()
		}
	}}
}

func (o DoubleDeleteOptions) delay(env *Env) time.Duration {
	delay := o.Delay
	if !o.Watchdog {
		if delay <= 0 {
			return 500 * time.Millisecond
		}
		return delay
	}
	if delay <= 0 {
		delay = 50 * time.Millisecond
	}
	return max(delay, min(2*env.SlowestFill(), maxWatchdogDelay))
}
