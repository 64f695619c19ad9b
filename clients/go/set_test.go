package sheaf_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	sheaf "sheaf.dev/go"
	"sheaf.dev/go/internal/sheaftest"
)

func TestFollowsABundleSetAndApprovesItsRemoval(t *testing.T) {
	ctx, server, repo := sheaftest.Context(t), sheaftest.Serve(t), sheaftest.NewRepo(t)
	repo.Commit("apps/shop/kustomization.yaml", "resources: [")
	repo.Commit("apps/Bad/a.yaml", "1")
	fleet := sheaf.Key{Namespace: "apps", Name: "fleet"}
	watch := step(t, server.Client.WatchBundleSets(ctx, sheaf.WatchOptions{}))
	equal(t, watch.update().Listed, true)
	server.Put("BundleSet", fleet, fmt.Sprintf(`{interval: 24h, git: {url: %[1]q}, directories: ["apps/{app}"], bundle: `+
		`{metadata: {name: "{app}"}, spec: {includes: [{name: i, git: {url: %[1]q}, kustomize: ["{path}"]}]}}}`, repo.URL()))
	watch.until(sheaf.Created, fleet)
	await := func(holds func(*sheaf.BundleSet) bool) *sheaf.BundleSet {
		for ; ; watch.update() {
			set, err := server.Client.GetBundleSet(ctx, fleet)
			must(t, err)
			if holds(set) {
				return set
			}
		}
	}

	set := await((*sheaf.BundleSet).Ready)
	equal(t, set.Spec, sheaf.BundleSetSpec{Directories: []string{"apps/{app}"}, DeletionPolicy: "Orphan"})
	equal(t, []any{*set.Status.Directories, set.Status.SkippedCount, set.Status.Skipped[0].Directory}, []any{2, 1, "apps/Bad"})
	equal(t, hasReason(set, sheaf.ReasonDirectoriesSkipped), true)
	server.Send("POST", "/v1/namespaces/apps/bundles/shop/reconcile?wait=true", "")
	member, err := server.Client.GetBundle(ctx, shop)
	must(t, err)
	equal(t, member.Metadata.Labels[sheaf.BundleSetLabel], "fleet")
	equal(t, member.Metadata.Annotations[sheaf.DirectoryAnnotation], "apps/shop")
	equal(t, member.Spec.Includes, []sheaf.Include{{Name: "i", Kustomize: []string{"apps/shop"}}})
	equal(t, member.Status.Includes[0].NotNarrowed != "", true)

	must(t, os.RemoveAll(filepath.Join(repo.Dir, "apps")))
	repo.Commit("app.yaml", "2")
	server.Send("POST", "/v1/namespaces/apps/bundlesets/fleet/reconcile", "")
	removal := await(func(set *sheaf.BundleSet) bool { return hasReason(set, sheaf.ReasonRemovalHeld) }).Status.Removal
	equal(t, *removal, sheaf.Removal{ID: removal.ID, Count: 1, Of: 1, Members: []string{"bundle/shop"}, Held: true})
	_, err = server.Client.ApproveBundleSet(ctx, fleet, "another")
	var refusal *sheaf.StatusError
	equal(t, errors.As(err, &refusal) && refusal.Problem == sheaf.NothingToApprove, true)
	_, err = server.Client.ApproveBundleSet(ctx, fleet, removal.ID)
	must(t, err)
	await(func(set *sheaf.BundleSet) bool { return set.Status.Removal == nil })
	_, err = server.Client.GetBundle(ctx, shop)
	equal(t, errors.Is(err, sheaf.ErrNotFound), true)
	items, _, err := server.Client.ListBundleSets(ctx, "apps")
	must(t, err)
	equal(t, len(items), 1)
}

func hasReason(set *sheaf.BundleSet, reason string) bool {
	for _, condition := range set.Status.Conditions {
		if condition.Reason == reason {
			return true
		}
	}
	return false
}
