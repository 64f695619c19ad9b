// Controller keeps <namespace>.<name>.tar.gz current for every Bundle. It needs no cluster.
//
//	go run ./examples/controller DIRECTORY
//
// It reads SHEAF_SERVER, and SHEAF_TOKEN or SHEAF_TOKEN_FILE.
package main

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"

	"github.com/go-logr/logr"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager/signals"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	sheaf "sheaf.dev/go"
	"sheaf.dev/go/sheafsource"
)

type reconciler struct {
	client *sheaf.Client
	dir    string
}

// Reconcile compares the server with the disk, so a missed or repeated request does no harm.
func (r reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	path := filepath.Join(r.dir, request.Namespace+"."+request.Name+".tar.gz")
	bundle, err := r.client.GetBundle(ctx, sheaf.Key(request.NamespacedName))
	if errors.Is(err, sheaf.ErrNotFound) {
		if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
			return reconcile.Result{}, err
		}
		return reconcile.Result{}, nil
	}
	if err != nil {
		return reconcile.Result{}, err
	}
	artifact := bundle.Status.Artifact
	if artifact == nil || artifact.Digest == digestOf(path) {
		return reconcile.Result{}, nil
	}
	if err := r.client.Download(ctx, artifact, path); err != nil {
		return reconcile.Result{}, err
	}
	log.FromContext(ctx).Info("Saved", "revision", artifact.Revision)
	return reconcile.Result{}, nil
}

// digestOf is empty if the file cannot be read, which then is downloaded again.
func digestOf(path string) string {
	file, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	hash := sha256.New()
	if _, err := io.Copy(hash, file); err != nil {
		return ""
	}
	return fmt.Sprintf("sha256:%x", hash.Sum(nil))
}

// saved names the Bundles of an earlier run, some of which may have been deleted since.
func saved(dir string) ([]sheaf.Key, error) {
	entries, err := os.ReadDir(dir)
	var keys []sheaf.Key
	for _, entry := range entries {
		stem, isArchive := strings.CutSuffix(entry.Name(), ".tar.gz")
		if namespace, name, _ := strings.Cut(stem, "."); isArchive && namespace != "" && name != "" {
			keys = append(keys, sheaf.Key{Namespace: namespace, Name: name})
		}
	}
	return keys, err
}

func run(ctx context.Context, dir string) error {
	client, err := sheaf.New(sheaf.Config{
		Server:       cmp.Or(os.Getenv("SHEAF_SERVER"), "http://127.0.0.1:7480"),
		Token:        os.Getenv("SHEAF_TOKEN"),
		TokenFile:    os.Getenv("SHEAF_TOKEN_FILE"),
		InsecureHTTP: os.Getenv("SHEAF_INSECURE_HTTP") == "true",
	})
	if err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	known, err := saved(dir)
	if err != nil {
		return err
	}
	// With a manager, pass the same source to the builder's WatchesRawSource.
	archives, err := controller.NewUnmanaged("archives", controller.Options{Reconciler: reconciler{client, dir}, Logger: log.Log})
	if err != nil {
		return err
	}
	if err := archives.Watch(sheafsource.Bundles(client, sheafsource.Options{Known: known})); err != nil {
		return err
	}
	return archives.Start(ctx)
}

func main() {
	if len(os.Args) != 2 {
		fmt.Fprintln(os.Stderr, "usage: controller DIRECTORY")
		os.Exit(2)
	}
	log.SetLogger(logr.FromSlogHandler(slog.NewTextHandler(os.Stderr, nil)))
	if err := run(signals.SetupSignalHandler(), os.Args[1]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
