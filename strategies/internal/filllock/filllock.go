// Package filllock tells a lock's backend that the lock only spares the database some loads, so that a second
// holder does no harm. It goes by the context, which passes through any wrapper around the backend.
package filllock

import "context"

type key struct{}

// Mark returns a context for taking such a lock.
func Mark(ctx context.Context) context.Context { return context.WithValue(ctx, key{}, true) }

// Is reports whether the context comes from [Mark].
func Is(ctx context.Context) bool { return ctx.Value(key{}) != nil }
