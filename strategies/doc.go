// Package strategies keeps a Redis cache in front of a database consistent with it.
//
// A [Cache] reads through Redis with Get and GetMany, and runs database updates with Write. The order in which it
// touches the two is its [Strategy]. The default, [Lease], is the only one that never leaves a stale value behind
// when reads race writes. The others are the orderings in common use, here to be compared and migrated from:
// `cachecanal sim` runs this same code through every interleaving and shows how each of them fails.
package strategies
