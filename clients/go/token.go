package sheaf

import (
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"unicode/utf8"
)

// isConfidential reports whether requests to server have TLS, or stay on this machine.
func isConfidential(server *url.URL, via http.RoundTripper) bool {
	if server.Scheme == "https" {
		return true
	}
	if host := server.Hostname(); !strings.EqualFold(host, "localhost") && !net.ParseIP(host).IsLoopback() {
		return false
	}
	if via == nil {
		via = http.DefaultTransport
	}
	if transport, ok := via.(*http.Transport); ok && transport.Proxy != nil {
		proxy, err := transport.Proxy(&http.Request{URL: server, Header: http.Header{}})
		return proxy == nil && err == nil
	}
	return true
}

func (config Config) token() (string, error) {
	if config.TokenFile == "" {
		return trimToken(config.Token), nil
	}
	content, err := os.ReadFile(config.TokenFile)
	if err != nil {
		return "", fmt.Errorf("cannot read the token: %w", err)
	}
	token := trimToken(string(content))
	switch {
	case token == "":
		return "", fmt.Errorf("the token file %s is empty", config.TokenFile)
	case !utf8.ValidString(token) || strings.ContainsRune(token, 0):
		return "", fmt.Errorf("the token file %s is in UTF-16 or another encoding; save it as UTF-8", config.TokenFile)
	}
	return token, nil
}

func trimToken(text string) string {
	return strings.TrimSpace(strings.TrimPrefix(text, "\uFEFF"))
}
