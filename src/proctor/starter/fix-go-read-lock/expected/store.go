// Package session keeps login sessions in memory.
package session

import (
	"sync"
	"time"
)

type Store struct {
	mu      sync.RWMutex
	expires map[string]time.Time
}

func NewStore() *Store {
	return &Store{expires: map[string]time.Time{}}
}

func (s *Store) Add(id string, until time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.expires[id] = until
}

func (s *Store) Valid(id string, now time.Time) bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	until, ok := s.expires[id]
	return ok && now.Before(until)
}

func (s *Store) Redeem(id string, now time.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	until, ok := s.expires[id]
	delete(s.expires, id)
	return ok && now.Before(until)
}

func (s *Store) Remaining(id string, now time.Time) time.Duration {
	s.mu.RLock()
	defer s.mu.RUnlock()
	until, ok := s.expires[id]
	if !ok || now.After(until) {
		return 0
	}
	return until.Sub(now)
}
