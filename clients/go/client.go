// Package sheaf reads Bundles, BundleSets and Consumers from a Sheaf server, follows their changes,
// and downloads artifacts with a digest check. It needs only the standard library; package
// [sheaf.dev/go/sheafsource] connects it to controller-runtime.
//
// Later releases may add fields to any struct here, so name the fields in literals.
package sheaf

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
)

// Room for 100,000 objects of 10 KiB each.
const maxAnswer = 1 << 30

// Config says how to reach a server.
type Config struct {
	// Server is the address of the API, such as "https://sheaf.example.com".
	Server string
	// Token is a bearer token. It goes to Server, and never to an artifact's URL.
	Token string
	// TokenFile holds the token instead. It is read for each request, so it may be rotated.
	TokenFile string
	// InsecureHTTP lets the token go over http:// to another machine, as through a mesh that encrypts.
	InsecureHTTP bool
	// HTTPClient brings a CA, a client certificate or a proxy; the default is http.DefaultClient.
	// It also makes the downloads, so its transport must not add credentials. Its Timeout does not
	// apply to event streams and downloads, which end when they fall silent.
	HTTPClient *http.Client
	// MaxSize limits the bytes of an archive, and of its files together. The default is 4 GiB.
	MaxSize int64
	// MaxFiles limits the files that Unpack writes. The default is 500,000.
	MaxFiles int
}

// Client talks to one server, or to replicas behind one address. It is safe for concurrent use.
type Client struct {
	server                    string
	token                     func() (string, error)
	calls, streams, downloads http.Client
	maxSize                   int64
	maxFiles                  int
}

// New checks config and returns a Client. It makes no request.
func New(config Config) (*Client, error) {
	server, err := url.Parse(config.Server)
	switch {
	case err != nil || !isHTTP(server) || server.User != nil || strings.ContainsAny(config.Server, "?#"):
		return nil, errors.New("sheaf: Server must be an http or https URL with no user, query or fragment")
	case config.Token != "" && config.TokenFile != "":
		return nil, errors.New("sheaf: give Token or TokenFile, not both")
	case config.MaxSize < 0 || config.MaxFiles < 0:
		return nil, errors.New("sheaf: MaxSize and MaxFiles must not be negative")
	}
	base := *cmp.Or(config.HTTPClient, http.DefaultClient)
	if (config.Token != "" || config.TokenFile != "") && !config.InsecureHTTP && !isConfidential(server, base.Transport) {
		return nil, fmt.Errorf("sheaf: the token would travel to %s in the clear; use https://, or set InsecureHTTP if something else encrypts", server.Host)
	}
	c := &Client{
		server:    strings.TrimRight(config.Server, "/"),
		token:     config.token,
		calls:     base,
		downloads: base,
		// The ceiling keeps sums of sizes from overflowing.
		maxSize:  min(cmp.Or(config.MaxSize, 4<<30), 1<<60),
		maxFiles: min(cmp.Or(config.MaxFiles, 500_000), 1<<30),
	}
	// net/http would repeat the token to another port of the same host, such as the artifact listener.
	c.calls.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	c.streams = c.calls
	c.streams.Timeout, c.downloads.Timeout = 0, 0
	return c, nil
}

func isHTTP(u *url.URL) bool { return (u.Scheme == "http" || u.Scheme == "https") && u.Host != "" }

// GetBundle reads one Bundle. If there is none, the error matches [ErrNotFound].
func (c *Client) GetBundle(ctx context.Context, key Key) (*Bundle, error) {
	return get[Bundle](ctx, c, key)
}

// GetConsumer reads one Consumer. If there is none, the error matches [ErrNotFound].
func (c *Client) GetConsumer(ctx context.Context, key Key) (*Consumer, error) {
	return get[Consumer](ctx, c, key)
}

// ListBundles returns one snapshot of the Bundles in a namespace, or in all if it is empty, and
// the cursor from which to watch for later changes.
func (c *Client) ListBundles(ctx context.Context, namespace string) (items []Bundle, cursor string, err error) {
	return list[Bundle](ctx, c, namespace)
}

// ListConsumers is [Client.ListBundles] for Consumers.
func (c *Client) ListConsumers(ctx context.Context, namespace string) (items []Consumer, cursor string, err error) {
	return list[Consumer](ctx, c, namespace)
}

type object interface {
	kind() string
	key() Key
}

func (Bundle) kind() string   { return "bundle" }
func (Consumer) kind() string { return "consumer" }
func (b Bundle) key() Key     { return b.Metadata.Key() }
func (c Consumer) key() Key   { return c.Metadata.Key() }

func kindOf[T object]() string {
	var zero T
	return zero.kind()
}

func collection[T object](namespace string) string {
	if namespace == "" {
		return "/v1/" + kindOf[T]() + "s"
	}
	return "/v1/namespaces/" + url.PathEscape(namespace) + "/" + kindOf[T]() + "s"
}

func routeOf[T object](key Key) (string, error) {
	if key.Namespace == "" || key.Name == "" {
		return "", errors.New("give a namespace and a name")
	}
	return collection[T](key.Namespace) + "/" + url.PathEscape(key.Name), nil
}

func get[T object](ctx context.Context, c *Client, key Key) (*T, error) {
	var item T
	route, err := routeOf[T](key)
	if err == nil {
		err = c.call(ctx, reading(route), &item)
	}
	if err != nil {
		return nil, fmt.Errorf("sheaf: get %s %s: %w", kindOf[T](), key, err)
	}
	return &item, nil
}

func list[T object](ctx context.Context, c *Client, namespace string) ([]T, string, error) {
	var answer struct {
		Items  []T    `json:"items"`
		Cursor string `json:"cursor"`
	}
	err := c.call(ctx, reading(collection[T](namespace)), &answer)
	if err == nil && answer.Cursor == "" {
		// Taken for an empty list, a stranger's JSON would say that everything has vanished.
		err = errors.New("the answer has no cursor; is this a Sheaf server?")
	}
	if err != nil {
		return nil, "", fmt.Errorf("sheaf: list %ss: %w", kindOf[T](), err)
	}
	return answer.Items, answer.Cursor, nil
}

func (c *Client) call(ctx context.Context, asked request, into any) error {
	body, err := c.open(ctx, &c.calls, asked, "application/json")
	if err != nil {
		return err
	}
	defer body.Close()
	content, err := io.ReadAll(io.LimitReader(body, maxAnswer+1))
	if err != nil {
		return err
	}
	if len(content) > maxAnswer {
		return errors.New("the answer is larger than 1 GiB")
	}
	return json.Unmarshal(content, into)
}

// open is the only place where the token is sent.
func (c *Client) open(ctx context.Context, via *http.Client, asked request, mediaType string) (io.ReadCloser, error) {
	token, err := c.token()
	if err != nil {
		return nil, err
	}
	header := http.Header{"Accept": {mediaType}}
	if token != "" {
		header.Set("Authorization", "Bearer "+token)
	}
	if asked.body != nil {
		header.Set("Content-Type", "application/json")
	}
	asked.url = c.server + asked.url
	response, err := send(ctx, via, asked, header)
	if err != nil {
		return nil, err
	}
	if found := mediaTypeOf(response); found != mediaType {
		response.Body.Close()
		return nil, fmt.Errorf("the answer is %q, not %s; is this a Sheaf server?", found, mediaType)
	}
	return response.Body, nil
}
