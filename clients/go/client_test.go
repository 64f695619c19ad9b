package sheaf_test

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	sheaf "sheaf.dev/go"
)

type transport func(*http.Request) (*http.Response, error)

func (f transport) RoundTrip(request *http.Request) (*http.Response, error) { return f(request) }

func reportingFailures(failed chan<- struct{}) transport {
	return func(request *http.Request) (*http.Response, error) {
		response, err := http.DefaultTransport.RoundTrip(request)
		if err != nil {
			failed <- struct{}{}
		}
		return response, err
	}
}

// script stands in for what the real server does never, or only after long. It opens no socket, so
// it runs under synctest, whose clock is fake and which fails a test that leaks a goroutine.
// Each step answers one request, and the last answers all further ones.
func script(steps ...transport) transport {
	return func(request *http.Request) (*http.Response, error) {
		next := steps[0]
		if len(steps) > 1 {
			steps = steps[1:]
		}
		return next(request)
	}
}

func answer(code int, mediaType, body string, header ...string) transport {
	return func(*http.Request) (*http.Response, error) {
		response := &http.Response{StatusCode: code, Header: http.Header{"Content-Type": {mediaType}}}
		if len(header) > 0 {
			response.Header.Set(header[0], header[1])
		}
		response.Body = io.NopCloser(strings.NewReader(body))
		return response, nil
	}
}

// flowing answers with what write sends, and then stays open and silent.
func flowing(mediaType string, write func(io.Writer)) transport {
	return func(request *http.Request) (*http.Response, error) {
		reader, writer := io.Pipe()
		context.AfterFunc(request.Context(), func() { writer.CloseWithError(request.Context().Err()) })
		go write(writer)
		return &http.Response{StatusCode: 200, Header: http.Header{"Content-Type": {mediaType}}, Body: reader}, nil
	}
}

func hanging(request *http.Request) (*http.Response, error) {
	<-request.Context().Done()
	return nil, request.Context().Err()
}

func problem(code int, header ...string) transport {
	return answer(code, "application/problem+json", `{"detail": "the cause"}`, header...)
}

func clientWith(t *testing.T, config sheaf.Config, via transport) *sheaf.Client {
	config.Server, config.HTTPClient = cmp.Or(config.Server, "http://sheaf.test"), &http.Client{Transport: via}
	client, err := sheaf.New(config)
	must(t, err)
	return client
}

func TestRefusesBadConfig(t *testing.T) {
	for _, config := range []sheaf.Config{
		{},
		{Server: "sheaf.test:7480"},
		{Server: "http://user:password@sheaf.test"},
		{Server: "http://sheaf.test?x"},
		{Server: "http://sheaf.test", Token: "a", TokenFile: "b"},
		{Server: "http://sheaf.test", MaxSize: -1},
	} {
		_, err := sheaf.New(config)
		failsWith(t, err, "sheaf: ")
	}
}

func TestTheTokenIsReadAnewAndGoesOnlyToTheAPI(t *testing.T) {
	seen := make(chan string, 10)
	artifacts := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		seen <- "artifact " + r.Header.Get("Authorization")
		io.WriteString(w, "content")
	}))
	defer artifacts.Close()
	api := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		seen <- r.URL.Path + " " + r.Header.Get("Authorization")
		http.Redirect(w, r, artifacts.URL, http.StatusFound)
	}))
	defer api.Close()
	dir := t.TempDir()
	file := filepath.Join(dir, "token")
	client, err := sheaf.New(sheaf.Config{Server: api.URL + "/prefix/", TokenFile: file, HTTPClient: api.Client()})
	must(t, err)

	_, _, err = client.ListBundles(t.Context(), "")
	failsWith(t, err, "cannot read the token")
	for _, token := range []string{"first", "second"} {
		must(t, os.WriteFile(file, []byte(token+"\n"), 0o600))
		_, _, err = client.ListBundles(t.Context(), "")
		failsWith(t, err, "302 Found")
		equal(t, <-seen, "/prefix/v1/bundles Bearer "+token)
	}

	artifact := describe("content")
	artifact.URL = api.URL + "/artifacts"
	must(t, client.Download(t.Context(), artifact, dir+"/file"))
	equal(t, []string{<-seen, <-seen}, []string{"/artifacts ", "artifact "})

	distrustful, err := sheaf.New(sheaf.Config{Server: api.URL})
	must(t, err)
	failsWith(t, distrustful.Download(t.Context(), artifact, dir+"/file"), "certificate")
}

func TestAStrangersAnswerDoesNotMeanThatObjectsAreGone(t *testing.T) {
	client := clientWith(t, sheaf.Config{}, script(
		answer(404, "text/plain", "no route"), answer(200, "application/json", "{}"), answer(200, "text/html", "Log in"),
	))
	_, err := client.GetBundle(t.Context(), shop)
	failsWith(t, err, "404")
	equal(t, errors.Is(err, sheaf.ErrNotFound), false)
	for range 2 {
		_, _, err = client.ListBundles(t.Context(), "")
		failsWith(t, err, "is this a Sheaf server?")
	}
}
