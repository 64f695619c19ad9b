package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	sheaf "sheaf.dev/go"
	"sheaf.dev/go/internal/sheaftest"
)

// The test binary doubles as the example, so that the test can stop and start the real program.
func TestMain(m *testing.M) {
	if os.Getenv("BE_THE_CONTROLLER") != "" {
		main()
		return
	}
	m.Run()
}

func start(t *testing.T, server *sheaftest.Server, dir string) (stop func()) {
	process := exec.CommandContext(sheaftest.Context(t), os.Args[0], dir)
	process.Env = []string{"BE_THE_CONTROLLER=1", "SHEAF_SERVER=" + server.URL}
	process.Stderr = os.Stderr
	sheaftest.Must(t, process.Start())
	t.Cleanup(func() { process.Wait() })
	return func() {
		sheaftest.Must(t, process.Process.Signal(syscall.SIGTERM))
		sheaftest.Must(t, process.Wait())
	}
}

func TestControllerKeepsADirectoryCurrent(t *testing.T) {
	server, repo, dir := sheaftest.Serve(t), sheaftest.NewRepo(t), t.TempDir()
	shop, blog := sheaf.Key{Namespace: "apps", Name: "shop"}, sheaf.Key{Namespace: "web", Name: "blog.v2"}
	build := func(key sheaf.Key) string { return server.Build(key, repo).Status.Artifact.Digest }
	await := func(file, digest string) {
		t.Helper()
		sheaftest.Eventually(t, file+" has the digest "+digest, func() bool { return digestOf(filepath.Join(dir, file)) == digest })
	}

	listed := build(shop)
	stop := start(t, server, dir)
	await("apps.shop.tar.gz", listed)
	await("web.blog.v2.tar.gz", build(blog))
	repo.Commit("app.yaml", "2")
	await("apps.shop.tar.gz", build(shop))

	server.Kill()
	server.Start()
	repo.Commit("app.yaml", "3")
	await("apps.shop.tar.gz", build(shop))
	server.Delete("Bundle", shop)
	await("apps.shop.tar.gz", "")

	stop()
	server.Delete("Bundle", blog)
	stop = start(t, server, dir)
	await("web.blog.v2.tar.gz", "")
	stop()
}
