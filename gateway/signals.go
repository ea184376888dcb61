package gateway

import "sync"

// signals wakes those who wait for an object to change.
type signals struct {
	mu      sync.Mutex
	waiting map[string]map[chan struct{}]bool
}

// subscribe comes before the first look at the object, so that no change is missed.
func (s *signals) subscribe(key string) (changed <-chan struct{}, cancel func()) {
	channel := make(chan struct{}, 1)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.waiting == nil {
		s.waiting = map[string]map[chan struct{}]bool{}
	}
	if s.waiting[key] == nil {
		s.waiting[key] = map[chan struct{}]bool{}
	}
	s.waiting[key][channel] = true
	return channel, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if delete(s.waiting[key], channel); len(s.waiting[key]) == 0 {
			delete(s.waiting, key)
		}
	}
}

func (s *signals) notify(key string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for channel := range s.waiting[key] {
		select {
		case channel <- struct{}{}:
		default:
		}
	}
}
