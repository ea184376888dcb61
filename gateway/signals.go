package gateway

import (
	"context"
	"sync"

	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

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

// follow signals each change to an object of this kind, by namespace/name.
func (s *signals) follow(from cache.Cache, kind client.Object) error {
	informer, err := from.GetInformer(context.Background(), kind)
	if err != nil {
		return err
	}
	notify := func(item any) {
		if name, err := toolscache.DeletionHandlingObjectToName(item); err == nil {
			s.notify(name.String())
		}
	}
	_, err = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
		AddFunc: notify, UpdateFunc: func(_, item any) { notify(item) }, DeleteFunc: notify,
	})
	return err
}
