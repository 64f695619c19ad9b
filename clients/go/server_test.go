package sheaf_test

// Tests against the real server.

import (
	"errors"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	sheaf "sheaf.dev/go"
	"sheaf.dev/go/internal/sheaftest"
)

var (
	shop  = sheaf.Key{Namespace: "apps", Name: "shop"}
	blog  = sheaf.Key{Namespace: "apps", Name: "blog"}
	wiki  = sheaf.Key{Namespace: "apps", Name: "wiki"}
	other = sheaf.Key{Namespace: "infra", Name: "other"}

	must = sheaftest.Must
)

func equal[T any](t *testing.T, found, expected T) {
	t.Helper()
	if !reflect.DeepEqual(found, expected) {
		t.Fatalf("found %+v, expected %+v", found, expected)
	}
}

func failsWith(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Fatalf("found %v, expected an error with %q", err, part)
	}
}

func read(t *testing.T, path ...string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(path...))
	must(t, err)
	return string(content)
}

func names(t *testing.T, dir string) (names []string) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	must(t, err)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

// stepper advances a watch only when asked, so a test decides what happens between its steps.
type stepper[T any] struct {
	t    *testing.T
	pull func() (sheaf.Update[T], error, bool)
	stop func()
}

func step[T any](t *testing.T, watch iter.Seq2[sheaf.Update[T], error]) stepper[T] {
	pull, stop := iter.Pull2(watch)
	t.Cleanup(stop)
	return stepper[T]{t, pull, stop}
}

func (s stepper[T]) next() (sheaf.Update[T], error) {
	s.t.Helper()
	update, err, ok := s.pull()
	if !ok {
		s.t.Fatal("the watch ended")
	}
	return update, err
}

func (s stepper[T]) update() sheaf.Update[T] {
	s.t.Helper()
	update, err := s.next()
	must(s.t, err)
	return update
}

// until passes over errors and Updated events, whose number varies. A list is a failure.
func (s stepper[T]) until(eventType sheaf.EventType, key sheaf.Key) sheaf.Update[T] {
	s.t.Helper()
	for {
		update, _ := s.next()
		equal(s.t, update.Listed, false)
		if event := update.Event; event != nil && (event.Type != sheaf.Updated || eventType == sheaf.Updated) {
			equal(s.t, []any{event.Type, event.Key}, []any{eventType, key})
			return update
		}
	}
}

func keys(bundles []sheaf.Bundle) (keys []sheaf.Key) {
	for _, bundle := range bundles {
		keys = append(keys, bundle.Metadata.Key())
	}
	return keys
}

func TestReadsBundles(t *testing.T) {
	ctx, server, repo := sheaftest.Context(t), sheaftest.Serve(t), sheaftest.NewRepo(t)
	commit := "main@sha1:" + repo.Commit("more.yaml", "2")
	bundle := server.Build(shop, repo)
	server.Build(other, repo)

	artifact, include := bundle.Status.Artifact, bundle.Status.Includes[0]
	equal(t, include, sheaf.IncludeStatus{Name: "app", Checksum: include.Checksum, Files: 2, Commit: commit})
	equal(t, artifact.Metadata["org.opencontainers.image.revision"], commit)
	equal(t, bundle.Metadata.UID != "" && artifact.Size > 0 && !artifact.LastUpdateTime.IsZero(), true)
	bundle.Metadata.Generation++
	equal(t, bundle.Ready(), false)

	for namespace, expected := range map[string][]sheaf.Key{"": {shop, other}, "apps": {shop}, "empty": nil} {
		items, _, err := server.Client.ListBundles(ctx, namespace)
		must(t, err)
		equal(t, keys(items), expected)
	}
	_, err := server.Client.GetBundle(ctx, blog)
	equal(t, errors.Is(err, sheaf.ErrNotFound), true)
	var refusal *sheaf.StatusError
	equal(t, errors.As(err, &refusal) && refusal.Problem == sheaf.NotFound, true)
	_, err = server.Client.GetBundle(ctx, sheaf.Key{Name: "shop"})
	failsWith(t, err, "give a namespace")
}

func TestReadsAndWatchesConsumers(t *testing.T) {
	ctx, server := sheaftest.Context(t), sheaftest.Serve(t, "--agent", "-A")
	watch := step(t, server.Client.WatchConsumers(ctx, sheaf.WatchOptions{}))
	equal(t, watch.update().Listed, true)
	bundle := server.Build(shop, sheaftest.NewRepo(t))
	server.Put("Consumer", blog, "{bundleRef: {name: shop}, target: {directory: {path: blog}}}")
	server.Put("Consumer", wiki, "{bundleRef: {name: shop}, dependsOn: [{name: blog}], target: {directory: {path: wiki}}}")
	watch.until(sheaf.Created, blog)
	watch.until(sheaf.Created, wiki)

	for {
		consumer, err := server.Client.GetConsumer(ctx, wiki)
		must(t, err)
		if consumer.Ready() {
			equal(t, consumer.Status.LastAppliedRevision, bundle.Status.Artifact.Revision)
			equal(t, consumer.Spec, sheaf.ConsumerSpec{
				BundleRef: sheaf.Key{Name: "shop"}, DependsOn: []sheaf.Key{{Name: "blog"}}, Agent: "default",
			})
			break
		}
		watch.update()
	}
	items, _, err := server.Client.ListConsumers(ctx, "apps")
	must(t, err)
	equal(t, len(items), 2)
}

func TestWatchMissesNothingBetweenListAndStream(t *testing.T) {
	server, repo := sheaftest.Serve(t), sheaftest.NewRepo(t)
	before := server.Build(shop, repo).Status
	watch := step(t, server.Client.WatchBundles(sheaftest.Context(t), sheaf.WatchOptions{Namespace: "apps"}))
	equal(t, keys(watch.update().Items), []sheaf.Key{shop})

	commit := repo.Commit("app.yaml", "2")
	after := server.Build(shop, repo).Status
	server.Build(other, repo)
	server.Delete("Bundle", shop)
	server.AwaitSubscribers(0)

	equal(t, watch.until(sheaf.Revised, shop).Event.Revision, &sheaf.Revision{
		Revision: after.Artifact.Revision, PreviousRevision: before.Artifact.Revision,
		Digest: after.Artifact.Digest, URL: after.Artifact.URL,
		Changed: []sheaf.Change{{
			Name: "app", Message: "Change app.yaml",
			Checksum: after.Includes[0].Checksum, PreviousChecksum: before.Includes[0].Checksum,
			Commit: "main@sha1:" + commit, PreviousCommit: before.Includes[0].Commit,
		}},
	})
	watch.until(sheaf.Deleted, shop)
	server.AwaitSubscribers(1)
	watch.stop()
	server.AwaitSubscribers(0)
}

func TestWatchResumesAfterARestartAndFromASavedCursor(t *testing.T) {
	ctx, server, repo := sheaftest.Context(t), sheaftest.Serve(t), sheaftest.NewRepo(t)
	watch := step(t, server.Client.WatchBundles(ctx, sheaf.WatchOptions{}))
	watch.update()
	server.Build(shop, repo)
	watch.until(sheaf.Created, shop)
	saved := watch.until(sheaf.Revised, shop).Cursor

	server.Kill()
	for err := error(nil); err == nil; {
		_, err = watch.next()
	}
	server.Start()
	server.Build(blog, repo)
	created := watch.until(sheaf.Created, blog)

	resumed := step(t, server.Client.WatchBundles(ctx, sheaf.WatchOptions{After: saved}))
	equal(t, resumed.until(sheaf.Created, blog), created)
}

func TestAPrunedCursorGivesAListWithWhatVanished(t *testing.T) {
	ctx, server, repo := sheaftest.Context(t), sheaftest.Serve(t, "--event-retention", "100ms"), sheaftest.NewRepo(t)
	server.Build(shop, repo)
	server.Build(blog, repo)
	running := step(t, server.Client.WatchBundles(ctx, sheaf.WatchOptions{Namespace: "apps"}))
	saved := running.update().Cursor

	server.Delete("Bundle", blog)
	server.Build(wiki, repo)
	server.AwaitPruning(saved)

	options := sheaf.WatchOptions{Namespace: "apps", After: saved, Known: []sheaf.Key{shop, blog, other}}
	for _, watch := range []stepper[sheaf.Bundle]{running, step(t, server.Client.WatchBundles(ctx, options))} {
		update := watch.update()
		equal(t, update.Listed, true)
		equal(t, keys(update.Items), []sheaf.Key{shop, wiki})
		equal(t, update.Vanished, []sheaf.Key{blog})
	}
}

func TestUnpacksARealArtifact(t *testing.T) {
	ctx, server, repo, dir := sheaftest.Context(t), sheaftest.Serve(t), sheaftest.NewRepo(t), t.TempDir()
	long := strings.Repeat("läng/", 60) + "file"
	must(t, os.WriteFile(filepath.Join(repo.Dir, "run"), []byte("#!/bin/sh"), 0o755))
	repo.Commit(long, "deep")
	artifact := server.Build(shop, repo).Status.Artifact

	must(t, server.Client.Unpack(ctx, artifact, dir+"/shop/"))
	equal(t, names(t, dir), []string{"shop"})
	equal(t, read(t, dir, "shop", long), "deep")
	for name, mode := range map[string]fs.FileMode{"run": 0o700, "app.yaml": 0o600} {
		info, err := os.Stat(filepath.Join(dir, "shop", name))
		must(t, err)
		equal(t, info.Mode()&0o700, mode)
	}
	equal(t, errors.Is(server.Client.Unpack(ctx, artifact, dir+"/shop"), fs.ErrExist), true)
}

func TestADigestMismatchLeavesNothingBehind(t *testing.T) {
	ctx, server, repo, dir := sheaftest.Context(t), sheaftest.Serve(t), sheaftest.NewRepo(t), t.TempDir()
	first := server.Build(shop, repo).Status.Artifact
	must(t, server.Client.Download(ctx, first, dir+"/shop.tar.gz"))
	good := read(t, dir, "shop.tar.gz")

	repo.Commit("app.yaml", "2")
	wrong := server.Build(shop, repo).Status.Artifact
	wrong.Digest = first.Digest
	equal(t, errors.Is(server.Client.Download(ctx, wrong, dir+"/shop.tar.gz"), sheaf.ErrDigestMismatch), true)
	equal(t, errors.Is(server.Client.Unpack(ctx, wrong, dir+"/shop"), sheaf.ErrDigestMismatch), true)
	equal(t, names(t, dir), []string{"shop.tar.gz"})
	equal(t, read(t, dir, "shop.tar.gz"), good)
}

func TestADownloadOutlastsARestart(t *testing.T) {
	ctx, server, dir := sheaftest.Context(t), sheaftest.Serve(t), t.TempDir()
	artifact := server.Build(shop, sheaftest.NewRepo(t)).Status.Artifact
	server.Kill()
	failed, done := make(chan struct{}, 100), make(chan error, 1)
	client := clientWith(t, sheaf.Config{Server: server.URL}, reportingFailures(failed))
	go func() { done <- client.Unpack(ctx, artifact, dir+"/shop") }()
	<-failed
	server.Start()
	must(t, <-done)
	equal(t, read(t, dir, "shop/app.yaml"), "1")
}
