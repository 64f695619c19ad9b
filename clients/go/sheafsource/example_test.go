package sheafsource_test

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	sheaf "sheaf.dev/go"
	"sheaf.dev/go/sheafsource"
)

var (
	mgr        manager.Manager
	client     *sheaf.Client
	reconciler reconcile.Reconciler
)

// A change to the Bundle "shop" reconciles the ConfigMap "shop-files" in the same namespace.
func ExampleBundles() {
	bundles := sheafsource.Bundles(client, sheafsource.Options{
		Map: func(_ context.Context, bundle sheaf.Key) []reconcile.Request {
			name := types.NamespacedName{Namespace: bundle.Namespace, Name: bundle.Name + "-files"}
			return []reconcile.Request{{NamespacedName: name}}
		},
	})
	err := builder.ControllerManagedBy(mgr).For(&corev1.ConfigMap{}).WatchesRawSource(bundles).Complete(reconciler)
	if err != nil {
		panic(err)
	}
}
