// Package sheafsource lets changes in Sheaf wake a controller-runtime controller.
//
// A source keeps no cache: read the object in Reconcile, where [sheaf.ErrNotFound] says that it is
// gone. So a controller starts, and goes on with its other work, while Sheaf is away. The source
// logs each failure and tries again until the controller stops.
package sheafsource

import (
	"context"
	"errors"
	"iter"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	sheaf "sheaf.dev/go"
)

// Options says what to watch, and what to reconcile.
type Options struct {
	// Namespace limits the source to one namespace. Empty means all.
	Namespace string
	// Known names the objects that the controller knew before it started. Those that have
	// vanished since are reconciled too.
	Known []sheaf.Key
	// Map returns the requests for an object that may have changed or gone. The default is one
	// request with the object's own namespace and name.
	Map func(context.Context, sheaf.Key) []reconcile.Request
}

// Bundles enqueues every Bundle at the start, and then each that changes or goes. If events were
// lost, it enqueues every Bundle again, and those that vanished meanwhile.
func Bundles(client *sheaf.Client, options Options) source.Source {
	return &watchSource[sheaf.Bundle]{
		name:    "Sheaf Bundles",
		client:  client,
		options: options,
		watch:   client.WatchBundles,
		key:     func(bundle sheaf.Bundle) sheaf.Key { return bundle.Metadata.Key() },
	}
}

// BundleSets is [Bundles] for BundleSets.
func BundleSets(client *sheaf.Client, options Options) source.Source {
	return &watchSource[sheaf.BundleSet]{
		name:    "Sheaf BundleSets",
		client:  client,
		options: options,
		watch:   client.WatchBundleSets,
		key:     func(set sheaf.BundleSet) sheaf.Key { return set.Metadata.Key() },
	}
}

// Consumers is [Bundles] for Consumers.
func Consumers(client *sheaf.Client, options Options) source.Source {
	return &watchSource[sheaf.Consumer]{
		name:    "Sheaf Consumers",
		client:  client,
		options: options,
		watch:   client.WatchConsumers,
		key:     func(consumer sheaf.Consumer) sheaf.Key { return consumer.Metadata.Key() },
	}
}

type queue = workqueue.TypedRateLimitingInterface[reconcile.Request]

type watchSource[T any] struct {
	name    string
	client  *sheaf.Client
	options Options
	watch   func(context.Context, sheaf.WatchOptions) iter.Seq2[sheaf.Update[T], error]
	key     func(T) sheaf.Key
}

// String names the source in the controller's log.
func (s *watchSource[T]) String() string { return s.name }

// Start must not block. Its context lives as long as the controller.
func (s *watchSource[T]) Start(ctx context.Context, queue queue) error {
	if s.client == nil {
		return errors.New("sheafsource: the client is nil")
	}
	go s.run(ctx, queue)
	return nil
}

func (s *watchSource[T]) run(ctx context.Context, queue queue) {
	for update, err := range s.watch(ctx, sheaf.WatchOptions{Namespace: s.options.Namespace, Known: s.options.Known}) {
		if err != nil {
			log.FromContext(ctx).Error(err, "Cannot watch; trying again", "source", s.name)
			continue
		}
		for _, item := range update.Items {
			s.enqueue(ctx, queue, s.key(item))
		}
		for _, key := range update.Vanished {
			s.enqueue(ctx, queue, key)
		}
		if update.Event != nil {
			s.enqueue(ctx, queue, update.Event.Key)
		}
	}
}

func (s *watchSource[T]) enqueue(ctx context.Context, queue queue, key sheaf.Key) {
	if s.options.Map == nil {
		queue.Add(reconcile.Request{NamespacedName: types.NamespacedName(key)})
		return
	}
	for _, request := range s.options.Map(ctx, key) {
		queue.Add(request)
	}
}
