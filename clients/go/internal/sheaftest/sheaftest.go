// Package sheaftest runs the binary that SHEAF names, and git http-backend, for this module's tests.
package sheaftest

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	sheaf "sheaf.dev/go"
)

// Only reached when a test fails.
const patience = 60 * time.Second

// Must fails the test on an error.
func Must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Context ends with the test, or when the test has hung.
func Context(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 2*patience)
	t.Cleanup(cancel)
	return ctx
}

// Eventually polls until holds is true.
func Eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// command is out of reach of the developer's own settings.
func command(dir, program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Env = dir, []string{"PATH=" + os.Getenv("PATH"), "HOME=/nonexistent"}
	return cmd
}

// freeAddress is below the ports that the system hands out, so it is still free after a restart.
func freeAddress(other string) string {
	for {
		address := fmt.Sprintf("127.0.0.1:%d", 12_000+rand.N(20_000))
		if listener, err := net.Listen("tcp", address); err == nil {
			listener.Close()
			if address != other {
				return address
			}
		}
	}
}

// Server is `sheaf serve` on its own ports and directory.
type Server struct {
	URL    string
	Client *sheaf.Client

	t       *testing.T
	dir     string
	args    []string
	process *exec.Cmd
}

// Serve starts a server that lasts as long as the test.
func Serve(t *testing.T, args ...string) *Server {
	t.Helper()
	if !filepath.IsAbs(os.Getenv("SHEAF")) {
		t.Fatal("set SHEAF to the absolute path of a sheaf binary, or run `tests/e2e go`")
	}
	api := freeAddress("")
	s := &Server{URL: "http://" + api, t: t, dir: t.TempDir()}
	s.args = append([]string{"serve", "--listen", api, "--artifact-listen", freeAddress(api)}, args...)
	var err error
	s.Client, err = sheaf.New(sheaf.Config{Server: s.URL})
	Must(t, err)
	t.Cleanup(func() {
		s.Kill()
		if t.Failed() {
			log, _ := os.ReadFile(filepath.Join(s.dir, "log"))
			t.Logf("the server's log:\n%s", log)
		}
	})
	s.Start()
	return s
}

// Start starts the server again after Kill, with the same ports and data.
func (s *Server) Start() {
	s.t.Helper()
	log, err := os.OpenFile(filepath.Join(s.dir, "log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	Must(s.t, err)
	defer log.Close()
	process := command(s.dir, os.Getenv("SHEAF"), s.args...)
	process.Stdout, process.Stderr = log, log
	Must(s.t, process.Start())
	s.process = process
	Eventually(s.t, "the server is ready", func() bool { return s.status("/readyz") == http.StatusOK })
}

// Kill is kill -9.
func (s *Server) Kill() {
	if s.process != nil {
		s.process.Process.Kill()
		s.process.Wait()
		s.process = nil
	}
}

// A connection that was kept might be one to a server that has since been killed.
var fresh = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: patience}

func (s *Server) status(route string) int {
	response, err := fresh.Get(s.URL + route)
	if err != nil {
		return 0
	}
	response.Body.Close()
	return response.StatusCode
}

// Send makes a request that must succeed, and returns the answer.
func (s *Server) Send(method, route, body string) string {
	s.t.Helper()
	request, err := http.NewRequest(method, s.URL+route, strings.NewReader(body))
	Must(s.t, err)
	response, err := fresh.Do(request)
	Must(s.t, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	Must(s.t, err)
	if response.StatusCode >= 300 {
		s.t.Fatalf("%s %s: %s", method, route, answer)
	}
	return string(answer)
}

func route(kind string, key sheaf.Key) string {
	return fmt.Sprintf("/v1/namespaces/%s/%ss/%s", key.Namespace, strings.ToLower(kind), key.Name)
}

// Put stores one of Sheaf's objects, whose spec is given as YAML on one line.
func (s *Server) Put(kind string, key sheaf.Key, spec string) {
	s.t.Helper()
	manifest := "apiVersion: sheaf.dev/v1\nkind: %s\nmetadata: {namespace: %s, name: %s}\nspec: %s"
	s.Send("PUT", route(kind, key), fmt.Sprintf(manifest, kind, key.Namespace, key.Name, spec))
}

// Delete removes a Bundle or a Consumer.
func (s *Server) Delete(kind string, key sheaf.Key) {
	s.t.Helper()
	s.Send("DELETE", route(kind, key)+"?force=true", "")
}

// Build stores a Bundle of repo, and returns it once it serves the newest commit.
func (s *Server) Build(key sheaf.Key, repo *Repo) *sheaf.Bundle {
	s.t.Helper()
	s.Put("Bundle", key, fmt.Sprintf("{interval: 24h, includes: [{name: app, git: {url: %q}}]}", repo.url))
	s.Send("POST", route("Bundle", key)+"/reconcile?wait=true", "")
	bundle, err := s.Client.GetBundle(Context(s.t), key)
	Must(s.t, err)
	if !bundle.Ready() {
		s.t.Fatalf("%s is not Ready: %+v", key, bundle.Status)
	}
	return bundle
}

// AwaitPruning waits until the server answers 410 to a cursor.
func (s *Server) AwaitPruning(cursor string) {
	s.t.Helper()
	Eventually(s.t, "the cursor is pruned", func() bool { return s.status("/v1/events?after="+cursor) == http.StatusGone })
}

// AwaitSubscribers waits until that many event streams are open.
func (s *Server) AwaitSubscribers(count int) {
	s.t.Helper()
	line := fmt.Sprintf("sheaf_event_subscribers %d\n", count)
	Eventually(s.t, "the metrics say "+line, func() bool { return strings.Contains(s.Send("GET", "/metrics", ""), line) })
}

// Repo is a working tree behind git http-backend, so that a commit is a push.
type Repo struct {
	Dir string

	t   *testing.T
	url string
}

// NewRepo serves a repository whose first commit puts "1" in app.yaml.
func NewRepo(t *testing.T) *Repo {
	t.Helper()
	git, err := exec.LookPath("git")
	Must(t, err)
	dir := t.TempDir()
	env := []string{"GIT_PROJECT_ROOT=" + dir, "GIT_HTTP_EXPORT_ALL=1"}
	host := httptest.NewServer(&cgi.Handler{Path: git, Args: []string{"http-backend"}, Env: env})
	t.Cleanup(host.Close)
	repo := &Repo{Dir: dir, t: t, url: host.URL + "/.git"}
	repo.git("init", "-q", "--template=", "-b", "main")
	repo.Commit("app.yaml", "1")
	return repo
}

// URL is where the repository is served.
func (r *Repo) URL() string { return r.url }

// Commit writes one file, commits all that has changed, and returns the commit's id.
func (r *Repo) Commit(name, content string) string {
	r.t.Helper()
	path := filepath.Join(r.Dir, name)
	Must(r.t, os.MkdirAll(filepath.Dir(path), 0o755))
	Must(r.t, os.WriteFile(path, []byte(content), 0o644))
	r.git("add", "-A")
	r.git("-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "gc.auto=0", "commit", "-qm", "Change "+name)
	return r.git("rev-parse", "HEAD")
}

func (r *Repo) git(args ...string) string {
	r.t.Helper()
	output, err := command(r.Dir, "git", args...).CombinedOutput()
	if err != nil {
		r.t.Fatalf("git %v: %v\n%s", args, err, output)
	}
	return strings.TrimSpace(string(output))
}
