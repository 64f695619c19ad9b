package sheaf

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"mime"
	"net/http"
	"strconv"
	"time"
)

// Three of the server's keep-alives.
const silence = 45 * time.Second

var errSilent = fmt.Errorf("nothing came for %v", silence)

// ErrNotFound matches, with errors.Is, the server's own 404 for an object or an artifact. A 404 from
// a proxy that has lost its route, or for a route that the server lacks, does not match, so that
// nobody cleans up after an object that still exists.
var ErrNotFound = errors.New("not found")

// ProblemCode says why the server refused. The API's documentation lists all of them.
type ProblemCode string

// The codes that this client's requests can meet. Later releases may add more.
const (
	BadRequest       ProblemCode = "BadRequest"
	Unauthenticated  ProblemCode = "Unauthenticated"
	Forbidden        ProblemCode = "Forbidden"
	NotFound         ProblemCode = "NotFound"
	ContentNotFound  ProblemCode = "ContentNotFound"
	NoSuchRoute      ProblemCode = "NoSuchRoute"
	NothingToApprove ProblemCode = "NothingToApprove"
	CursorExpired    ProblemCode = "CursorExpired"
	Busy             ProblemCode = "Busy"
	Unavailable      ProblemCode = "Unavailable"
)

// StatusError is an HTTP answer other than 200. Find it with errors.As.
type StatusError struct {
	// Code is the HTTP status.
	Code int
	// Problem says why, for programs. It is empty if the answer has no code, as a proxy's has not.
	Problem ProblemCode
	// Detail gives the cause and the fix. It is empty if the answer was not the server's own.
	Detail string

	retryAfter time.Duration
}

func (e *StatusError) Error() string {
	text := fmt.Sprintf("%d %s", e.Code, http.StatusText(e.Code))
	if e.Detail != "" {
		text += ": " + e.Detail
	}
	return text
}

// Is matches [ErrNotFound].
func (e *StatusError) Is(target error) bool {
	return target == ErrNotFound && e.Code == http.StatusNotFound && e.Detail != "" && e.Problem != NoSuchRoute
}

func statusError(response *http.Response) *StatusError {
	var problem struct {
		Code   ProblemCode `json:"code"`
		Detail string      `json:"detail"`
	}
	if mediaTypeOf(response) == "application/problem+json" {
		// The status is worth reporting even if the body is broken.
		_ = json.NewDecoder(io.LimitReader(response.Body, 64<<10)).Decode(&problem)
	}
	seconds, _ := strconv.ParseUint(response.Header.Get("Retry-After"), 10, 32)
	return &StatusError{response.StatusCode, problem.Code, problem.Detail, time.Duration(min(seconds, 60)) * time.Second}
}

// statusOf is zero if err is not an HTTP answer.
func statusOf(err error) int {
	if status := (*StatusError)(nil); errors.As(err, &status) {
		return status.Code
	}
	return 0
}

func mediaTypeOf(response *http.Response) string {
	mediaType, _, _ := mime.ParseMediaType(response.Header.Get("Content-Type"))
	return mediaType
}

type request struct {
	method, url string
	body        io.Reader
}

func reading(url string) request { return request{http.MethodGet, url, nil} }

// send makes a request that fails on any status but 200, and on silence before or within the body.
func send(ctx context.Context, via *http.Client, asked request, header http.Header) (*http.Response, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	request, err := http.NewRequestWithContext(ctx, asked.method, asked.url, asked.body)
	if err != nil {
		cancel(nil)
		return nil, err
	}
	request.Header = header
	body := &watchedBody{ctx: ctx, cancel: cancel, timer: time.AfterFunc(silence, func() { cancel(errSilent) })}
	response, err := via.Do(request)
	if err = body.settle(err); err != nil {
		cancel(nil)
		return nil, err
	}
	body.inner, response.Body = response.Body, body
	if response.StatusCode != http.StatusOK {
		defer body.Close()
		return nil, statusError(response)
	}
	return response, nil
}

// watchedBody times only the waits for the network, so a slow caller is not taken for silence.
type watchedBody struct {
	inner  io.ReadCloser
	ctx    context.Context
	cancel context.CancelCauseFunc
	timer  *time.Timer
}

func (b *watchedBody) Read(p []byte) (int, error) {
	b.timer.Reset(silence)
	n, err := b.inner.Read(p)
	return n, b.settle(err)
}

// settle ends a wait. HTTP/2 reports a cancellation without its cause, so that is restored here.
func (b *watchedBody) settle(err error) error {
	b.timer.Stop()
	if err != nil && context.Cause(b.ctx) == errSilent {
		return errSilent
	}
	return err
}

func (b *watchedBody) Close() error {
	defer b.cancel(nil)
	return b.inner.Close()
}

// backoff doubles from 100 ms to 6.4 s. Jitter keeps clients from returning all at once.
type backoff struct{ failures int }

// wait pauses after err, for longer if the server asked, and reports whether ctx still lives.
func (b *backoff) wait(ctx context.Context, err error) bool {
	ceiling := 100 * time.Millisecond << min(b.failures, 6)
	b.failures++
	pause := ceiling/2 + rand.N(ceiling/2)
	if status := (*StatusError)(nil); errors.As(err, &status) {
		pause += status.retryAfter
	}
	select {
	case <-ctx.Done():
		return false
	case <-time.After(pause):
		return true
	}
}
