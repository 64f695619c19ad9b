package sheafsource_test

import (
	"context"
	"testing"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	sheaf "sheaf.dev/go"
	"sheaf.dev/go/internal/sheaftest"
	"sheaf.dev/go/sheafsource"
)

func TestASourceStartsWhileSheafIsAwayAndMapsItsNamespace(t *testing.T) {
	const spec = "{bundleRef: {name: shop}, target: {directory: {path: shop}}}"
	server := sheaftest.Serve(t)
	server.Put("Consumer", sheaf.Key{Namespace: "apps", Name: "listed"}, spec)
	server.Put("Consumer", sheaf.Key{Namespace: "infra", Name: "foreign"}, spec)
	server.Kill()

	ctx, cancel := context.WithCancel(sheaftest.Context(t))
	defer cancel()
	queue := workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[reconcile.Request]())
	context.AfterFunc(ctx, queue.ShutDown)
	source := sheafsource.Consumers(server.Client, sheafsource.Options{
		Namespace: "apps",
		Known:     []sheaf.Key{{Namespace: "apps", Name: "vanished"}},
		Map: func(_ context.Context, key sheaf.Key) []reconcile.Request {
			return []reconcile.Request{{NamespacedName: types.NamespacedName{Namespace: "owners", Name: key.Name}}}
		},
	})
	sheaftest.Must(t, source.Start(ctx, queue))
	expect := func(expected string) {
		t.Helper()
		if request, _ := queue.Get(); request.String() != expected {
			t.Fatalf("found %s, expected %s", request, expected)
		}
	}

	server.Start()
	expect("owners/listed")
	expect("owners/vanished")
	server.Put("Consumer", sheaf.Key{Namespace: "apps", Name: "created"}, spec)
	expect("owners/created")
	cancel()
	server.AwaitSubscribers(0)
}
