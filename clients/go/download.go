package sheaf

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
)

// The pauses between these add up to between 10 and 20 seconds, which outlasts a restart.
const downloadAttempts = 9

// ErrDigestMismatch matches, with errors.Is, a download that is not what its Artifact describes.
var ErrDigestMismatch = errors.New("digest mismatch")

// Download saves an artifact's archive at path. The file appears, or is replaced, in one step and
// only once its digest is checked. A broken connection or a busy server is tried up to nine times.
func (c *Client) Download(ctx context.Context, artifact *Artifact, path string) error {
	err := c.publish(ctx, artifact, path, func(archive *os.File) (string, error) {
		return archive.Name(), errors.Join(archive.Sync(), archive.Close())
	})
	if err != nil {
		return fmt.Errorf("sheaf: download to %s: %w", path, err)
	}
	return nil
}

// publish downloads into a private directory beside path, and then moves to path whatever prepare
// makes of the verified archive. A failure leaves nothing behind.
func (c *Client) publish(ctx context.Context, artifact *Artifact, path string, prepare func(*os.File) (string, error)) error {
	if artifact == nil {
		return errors.New("there is no artifact")
	}
	path = filepath.Clean(path)
	scratch, err := os.MkdirTemp(filepath.Dir(path), ".sheaf-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	archive, err := os.OpenFile(filepath.Join(scratch, "archive"), os.O_RDWR|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	defer archive.Close()
	if err := c.fetch(ctx, artifact, archive); err != nil {
		return err
	}
	prepared, err := prepare(archive)
	if err != nil {
		return err
	}
	return os.Rename(prepared, path)
}

func (c *Client) fetch(ctx context.Context, artifact *Artifact, to *os.File) error {
	digits, isSHA256 := strings.CutPrefix(artifact.Digest, "sha256:")
	digest, err := hex.DecodeString(digits)
	if !isSHA256 || err != nil || len(digest) != sha256.Size {
		return fmt.Errorf("the digest %q is not sha256:<hex>", artifact.Digest)
	}
	if address, err := url.Parse(artifact.URL); err != nil || !isHTTP(address) {
		return fmt.Errorf("%q is not an http or https URL", artifact.URL)
	}
	if artifact.Size < 0 || artifact.Size > c.maxSize {
		return fmt.Errorf("the archive has %d bytes, and MaxSize is %d", artifact.Size, c.maxSize)
	}
	limit := cmp.Or(artifact.Size, c.maxSize)
	for pauses := (backoff{}); ; {
		// One byte more shows that the answer is too long, without reading the rest.
		found, length, err := c.fetchOnce(ctx, artifact.URL, limit+1, to)
		switch {
		case err == nil && length > limit && artifact.Size == 0:
			return fmt.Errorf("the archive is larger than MaxSize, %d bytes", limit)
		case err == nil && length > limit:
			return fmt.Errorf("%w: more than the expected %d bytes came", ErrDigestMismatch, limit)
		case err == nil && !bytes.Equal(found, digest):
			return fmt.Errorf("%w: expected %s, found sha256:%x", ErrDigestMismatch, artifact.Digest, found)
		case err == nil || !isTransient(err) || pauses.failures+1 == downloadAttempts:
			return err
		case !pauses.wait(ctx, err):
			return fmt.Errorf("%w; the last attempt ended with: %v", ctx.Err(), err)
		}
	}
}

func (c *Client) fetchOnce(ctx context.Context, url string, limit int64, to *os.File) (digest []byte, length int64, err error) {
	if err := to.Truncate(0); err != nil {
		return nil, 0, err
	}
	// Otherwise net/http would unzip an archive that a proxy labels as gzip-encoded.
	response, err := send(ctx, &c.downloads, reading(url), http.Header{"Accept-Encoding": {"identity"}})
	if err != nil {
		return nil, 0, err
	}
	defer response.Body.Close()
	hash := sha256.New()
	length, err = io.Copy(io.MultiWriter(io.NewOffsetWriter(to, 0), hash), io.LimitReader(response.Body, limit))
	return hash.Sum(nil), length, err
}

func isTransient(err error) bool {
	switch statusOf(err) {
	case http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return true
	case 0:
		var disk *fs.PathError
		var certificate *tls.CertificateVerificationError
		return !errors.As(err, &disk) && !errors.As(err, &certificate)
	default:
		return false
	}
}
