package sheaf

import (
	"archive/tar"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// Unpack downloads an artifact as [Client.Download] does, and creates dir with its files. The
// parent of dir must exist, and dir must not. It appears in one step, and only on success.
//
// Nothing is unpacked before the digest is checked. A link, a device or a path that leaves dir is
// an error; Sheaf writes none of them.
func (c *Client) Unpack(ctx context.Context, artifact *Artifact, dir string) error {
	if _, err := os.Lstat(dir); err == nil {
		return fmt.Errorf("sheaf: unpack to %s: %w", dir, fs.ErrExist)
	}
	err := c.publish(ctx, artifact, dir, func(archive *os.File) (string, error) {
		files := archive.Name() + ".files"
		return files, c.extract(interruptible{ctx, archive}, files)
	})
	if err != nil {
		return fmt.Errorf("sheaf: unpack to %s: %w", dir, err)
	}
	return nil
}

func (c *Client) extract(archive io.Reader, dir string) error {
	if err := os.Mkdir(dir, 0o755); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	unzipped, err := gzip.NewReader(archive)
	if err != nil {
		return err
	}
	// Headers cost time too, even those of entries that write nothing.
	allowance := &io.LimitedReader{R: unzipped, N: c.maxSize + (int64(c.maxFiles)+16)*8192}
	entries := tar.NewReader(allowance)
	for files, size := 0, int64(0); ; {
		header, err := entries.Next()
		switch {
		case allowance.N == 0:
			return errors.New("the archive has more headers than MaxSize and MaxFiles allow")
		case err == io.EOF:
			return nil
		case err != nil:
			return err
		case !filepath.IsLocal(header.Name):
			return fmt.Errorf("%q would leave the directory", header.Name)
		case header.Typeflag == tar.TypeDir:
			// A Bundle has no empty directories, so each is made with its first file.
			continue
		case header.Typeflag != tar.TypeReg:
			return fmt.Errorf("%q is not a regular file", header.Name)
		case files == c.maxFiles:
			return fmt.Errorf("there are more files than MaxFiles, %d", c.maxFiles)
		case header.Size > c.maxSize-size:
			return fmt.Errorf("the files are larger than MaxSize, %d bytes", c.maxSize)
		}
		files, size = files+1, size+header.Size
		if err := writeFile(root, header, entries); err != nil {
			return err
		}
	}
}

func writeFile(root *os.Root, header *tar.Header, content io.Reader) error {
	if err := root.MkdirAll(filepath.Dir(header.Name), 0o755); err != nil {
		return err
	}
	mode := fs.FileMode(0o644)
	if header.Mode&0o100 != 0 {
		mode = 0o755
	}
	// Where the file system ignores case, two names may clash; neither may silently win.
	file, err := root.OpenFile(header.Name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Close())
}

type interruptible struct {
	ctx   context.Context
	inner io.Reader
}

func (r interruptible) Read(p []byte) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	return r.inner.Read(p)
}
