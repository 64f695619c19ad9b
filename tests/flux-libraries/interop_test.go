// Package interop checks Sheaf with the libraries that Flux's controllers use.
// The cluster suite runs it, with SHEAF naming the binary and SHEAF_SERVER a server that allows local paths.
package interop

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/fluxcd/pkg/http/fetch"
	"github.com/fluxcd/pkg/sourceignore"
)

type object = map[string]any

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func run(t *testing.T, input []byte, program string, args ...string) []byte {
	t.Helper()
	var complaints bytes.Buffer
	command := exec.Command(program, args...)
	command.Stdin, command.Stderr = bytes.NewReader(input), &complaints
	command.Env = append(os.Environ(), "GIT_CONFIG_GLOBAL=/dev/null")
	output, err := command.Output()
	if err != nil {
		t.Fatalf("%s %v: %v\n%s", program, args, err, complaints.String())
	}
	return output
}

func write(t *testing.T, root string, files map[string]string) {
	t.Helper()
	for name, content := range files {
		path, mode := filepath.Join(root, name), fs.FileMode(0o644)
		if strings.HasSuffix(name, ".sh") {
			mode = 0o755
		}
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(content), mode); err != nil {
			t.Fatal(err)
		}
	}
}

// throughSheaf commits root, has Sheaf publish it, and downloads the artifact as Flux would.
func throughSheaf(t *testing.T, root string, likeFlux object) (string, map[string]string) {
	t.Helper()
	run(t, nil, "git", "-C", root, "init", "-q", "--template=")
	run(t, nil, "git", "-C", root, "add", "-A", "-f")
	run(t, nil, "git", "-C", root, "-c", "user.name=Test", "-c", "user.email=test@example.com", "commit", "-qm", "files")
	include := object{"name": "all", "git": object{"url": root}, "optional": true}
	bundle := object{"apiVersion": "sheaf.dev/v1", "kind": "Bundle", "metadata": object{"name": "b"}, "spec": object{"likeFlux": likeFlux, "includes": []object{include}}}
	sheaf := os.Getenv("SHEAF")
	run(t, must(json.Marshal(bundle)), sheaf, "apply", "-f", "-")
	run(t, nil, sheaf, "reconcile", "bundle/b")
	var published struct {
		Status struct{ Artifact struct{ URL, Digest string } }
	}
	if err := json.Unmarshal(run(t, nil, sheaf, "get", "bundle/b", "-o", "json"), &published); err != nil {
		t.Fatal(err)
	}

	out, files := t.TempDir(), map[string]string{}
	if err := fetch.New(fetch.WithUntar()).Fetch(published.Status.Artifact.URL, published.Status.Artifact.Digest, out); err != nil {
		t.Fatal(err)
	}
	err := fs.WalkDir(os.DirFS(out), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files[path] = string(must(os.ReadFile(filepath.Join(out, path))))
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return out, files
}

func TestFluxUnpacksOurArtifacts(t *testing.T) {
	files := map[string]string{
		"empty":                           "",
		"run.sh":                          "#!/bin/sh\n",
		"größe/名前 with space.yaml":        "unicode",
		strings.Repeat("long/", 40) + "f": "a long path",
		strings.Repeat("n", 200):          "a long name",
		"large":                           strings.Repeat("spans several blocks\n", 400_000),
	}
	for n := range 500 {
		files[fmt.Sprintf("many/%d/%d", n%7, n)] = strings.Repeat("x", n)
	}
	root := t.TempDir()
	write(t, root, files)
	out, unpacked := throughSheaf(t, root, object{"kind": "GitRepository"})
	if !maps.Equal(unpacked, files) {
		t.Errorf("unpacked other files: %v", slices.Sorted(maps.Keys(unpacked)))
	}
	if must(os.Stat(filepath.Join(out, "run.sh"))).Mode()&0o100 == 0 {
		t.Error("run.sh is not executable")
	}
}

func TestIgnoreDecisionsAreFluxs(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	directory := func() (path string) {
		for range random.IntN(4) {
			path += pick("a", "b", "docs", ".github") + "/"
		}
		return path
	}
	patterns := func(most int) (text string) {
		for range random.IntN(most + 1) {
			steps := make([]string, 1+random.IntN(3))
			for n := range steps {
				steps[n] = pick("a", "b", "docs", "*", "**", "*.md", "x.*", "?", "[ab]", "[^a]*", "[!a]", "x**", "\\x.md", "[a", "é.*", "*.y*l")
			}
			text += pick("", "", "", "!", "!", "# ") + pick("", "", "/") + strings.Join(steps, "/") + pick("", "", "/", " ") + pick("\n", "\r\n")
		}
		return text
	}

	dropped := 0
	for round := range 120 {
		files, ignore := map[string]string{}, patterns(round%3)
		for range 40 {
			files[directory()+pick("x.md", "x.yaml", "c", "é.png", "y.tar.gz", ".gitignore", ".sops.yaml", ".travis.yml")] = ""
		}
		for range random.IntN(3) {
			files[directory()+sourceignore.IgnoreFile] = patterns(4)
		}
		root := t.TempDir()
		write(t, root, files)

		// As source-controller combines them.
		rules := append(must(sourceignore.LoadIgnorePatterns(root, nil)), sourceignore.ReadPatterns(strings.NewReader(ignore), nil)...)
		matcher := sourceignore.NewDefaultMatcher(nil, nil)
		if len(rules) > 0 {
			matcher = sourceignore.NewMatcher(append(sourceignore.VCSPatterns(nil), rules...))
		}
		_, kept := throughSheaf(t, root, object{"kind": "GitRepository", "ignore": ignore})
		dropped += len(files) - len(kept)
		for path := range files {
			if _, isKept := kept[path]; isKept == matcher.Match(strings.Split(path, "/"), false) {
				t.Fatalf("round %d: Sheaf keeps %q: %v\nignore: %q\nfiles: %q", round, path, isKept, ignore, files)
			}
		}
	}
	if dropped == 0 {
		t.Error("no file was ever ignored")
	}
}
