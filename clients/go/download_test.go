package sheaf_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	sheaf "sheaf.dev/go"
)

func describe(content string) *sheaf.Artifact {
	digest := fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(content)))
	return &sheaf.Artifact{URL: "http://artifacts.test/a.tar.gz", Digest: digest, Size: int64(len(content))}
}

func TestADownloadStartsAfreshAfterEachPassingFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stalled := flowing("", func(w io.Writer) { io.WriteString(w, "a longer, wrong beginning") })
		client := clientWith(t, sheaf.Config{}, script(problem(503), problem(429), hanging, stalled, answer(200, "", "content")))
		dir, artifact := t.TempDir(), describe("content")
		artifact.Size = 0
		must(t, client.Download(t.Context(), artifact, dir+"/file"))
		equal(t, read(t, dir, "file"), "content")
	})
}

func TestADownloadGivesUp(t *testing.T) {
	endless := flowing("", func(w io.Writer) {
		for err := error(nil); err == nil; {
			_, err = io.WriteString(w, "content")
		}
	})
	for _, test := range []struct {
		change   func(*sheaf.Artifact)
		via      transport
		attempts int
		error    string
	}{
		{nil, problem(503), 9, "503"},
		{nil, problem(404), 1, "404"},
		{nil, answer(200, "", "cont"), 1, "digest mismatch"},
		{nil, endless, 1, "digest mismatch"},
		{func(a *sheaf.Artifact) { a.Size = 0 }, endless, 1, "MaxSize"},
		{func(a *sheaf.Artifact) { a.Size = 101 }, nil, 0, "MaxSize"},
		{func(a *sheaf.Artifact) { a.Digest = "" }, nil, 0, "not sha256"},
		{func(a *sheaf.Artifact) { a.URL = "a.tar.gz" }, nil, 0, "not an http"},
	} {
		synctest.Test(t, func(t *testing.T) {
			dir, artifact, attempts := t.TempDir(), describe("content"), 0
			if test.change != nil {
				test.change(artifact)
			}
			client := clientWith(t, sheaf.Config{MaxSize: 100}, func(request *http.Request) (*http.Response, error) {
				attempts++
				return test.via(request)
			})
			failsWith(t, client.Download(t.Context(), artifact, dir+"/file"), test.error)
			equal(t, attempts, test.attempts)
			equal(t, names(t, dir), nil)
			failsWith(t, client.Download(t.Context(), nil, dir+"/file"), "no artifact")
		})
	}
}

func TestCancellingEndsADownload(t *testing.T) {
	for _, via := range []transport{hanging, problem(503), flowing("", func(io.Writer) {})} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			start, dir := time.Now(), t.TempDir()
			err := clientWith(t, sheaf.Config{}, via).Download(ctx, describe("content"), dir+"/file")
			equal(t, errors.Is(err, context.DeadlineExceeded), true)
			equal(t, time.Since(start), time.Second)
			equal(t, names(t, dir), nil)
		})
	}
}

func TestUnpackRefusesWhatCouldLeaveTheDirectoryOrFillTheDisk(t *testing.T) {
	dir := t.TempDir()
	for _, test := range []struct {
		entries []tar.Header
		error   string
	}{
		{[]tar.Header{{Name: "../../up"}}, "would leave"},
		{[]tar.Header{{Name: dir + "/absolute"}}, "would leave"},
		{[]tar.Header{{Name: "link", Typeflag: tar.TypeSymlink, Linkname: ".."}}, "not a regular file"},
		{[]tar.Header{{Name: "a"}, {Name: "b", Typeflag: tar.TypeLink, Linkname: "a"}}, "not a regular file"},
		{[]tar.Header{{Name: "a"}, {Name: "a"}}, "exists"},
		{[]tar.Header{{Name: "a"}, {Name: "b"}, {Name: "c"}}, "more files than MaxFiles"},
		{[]tar.Header{{Name: "a", Size: 6000}, {Name: "b", Size: 6000}}, "larger than MaxSize"},
		{slices.Repeat([]tar.Header{{Name: "a/", Typeflag: tar.TypeDir}}, 1000), "more headers"},
	} {
		var archive bytes.Buffer
		zipper := gzip.NewWriter(&archive)
		writer := tar.NewWriter(zipper)
		for _, header := range test.entries {
			must(t, writer.WriteHeader(&header))
			io.WriteString(writer, strings.Repeat("x", int(header.Size)))
		}
		must(t, errors.Join(writer.Close(), zipper.Close()))
		client := clientWith(t, sheaf.Config{MaxSize: 10_000, MaxFiles: 2}, answer(200, "", archive.String()))
		failsWith(t, client.Unpack(t.Context(), describe(archive.String()), dir+"/out"), test.error)
		equal(t, names(t, dir), nil)
	}
}
