// Package gate queues the goroutines of one process by name, so that only the first of them waits on a server.
package gate

import (
	"context"
	"sync"
)

// Set holds one gate for each name in use. Its zero value is ready.
type Set struct {
	mu    sync.Mutex
	gates map[string]*gate
}

type gate struct {
	inside chan struct{}
	users  int
}

// Enter waits for its turn at the name's gate, in order of arrival, or until ctx ends.
func (s *Set) Enter(ctx context.Context, name string) (leave func(), err error) {
	g := s.join(name)
	select {
	case g.inside <- struct{}{}:
		return func() { <-g.inside; s.quit(name, g) }, nil
	case <-ctx.Done():
		s.quit(name, g)
		return nil, ctx.Err()
	}
}

// TryEnter enters the name's gate if nobody is inside.
func (s *Set) TryEnter(name string) (leave func(), ok bool) {
	g := s.join(name)
	select {
	case g.inside <- struct{}{}:
		return func() { <-g.inside; s.quit(name, g) }, true
	default:
		s.quit(name, g)
		return nil, false
	}
}

func (s *Set) join(name string) *gate {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.gates == nil {
		s.gates = map[string]*gate{}
	}
	g := s.gates[name]
	if g == nil {
		g = &gate{inside: make(chan struct{}, 1)}
		s.gates[name] = g
	}
	g.users++
	return g
}

func (s *Set) quit(name string, g *gate) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if g.users--; g.users == 0 {
		delete(s.gates, name)
	}
}
