package sheaf_test

import (
	"fmt"
	"testing"

	sheaf "sheaf.dev/go"
	"sheaf.dev/go/internal/sheaftest"
)

func TestApprovesTheRevisionThatAConsumerWaitsWith(t *testing.T) {
	ctx, server, repo := sheaftest.Context(t), sheaftest.Serve(t), sheaftest.NewRepo(t)
	repo.Commit("a.yaml", "1")
	shop := sheaf.Key{Namespace: "apps", Name: "shop"}
	watch := step(t, server.Client.WatchConsumers(ctx, sheaf.WatchOptions{}))
	equal(t, watch.update().Listed, true)
	server.Put("Bundle", shop, fmt.Sprintf(`{includes: [{name: i, git: {url: %q}}]}`, repo.URL()))
	server.Put("Consumer", shop, `{bundleRef: {name: shop}, approval: Manual, target: {directory: {path: shop}}}`)
	var next string
	for next == "" {
		watch.update()
		consumer, err := server.Client.GetConsumer(ctx, shop)
		must(t, err)
		if wait := consumer.Status.WaitingFor; wait != nil && wait.Reason == "AwaitingApproval" {
			next = wait.Revision
		}
	}

	approved, err := server.Client.ApproveConsumer(ctx, shop, sheaf.ApprovalRequest{Revision: next, Reason: "tested"})
	must(t, err)
	equal(t, approved.Status.Approvals[0].Revision, next)
	equal(t, approved.Status.Approvals[0].Reason, "tested")
}
