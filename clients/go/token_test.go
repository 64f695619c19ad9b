package sheaf_test

import (
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"testing"

	sheaf "sheaf.dev/go"
)

func TestTheTokenDoesNotTravelInTheClear(t *testing.T) {
	proxied := &http.Client{Transport: &http.Transport{Proxy: http.ProxyURL(&url.URL{Scheme: "http", Host: "proxy.test"})}}
	for _, config := range []sheaf.Config{
		{Server: "http://sheaf.test", Token: "a"},
		{Server: "http://localhost.sheaf.test", TokenFile: "a"},
		{Server: "http://0.0.0.0:7480", Token: "a"},
		{Server: "http://localhost:7480", Token: "a", HTTPClient: proxied},
	} {
		_, err := sheaf.New(config)
		failsWith(t, err, "in the clear")
		config.InsecureHTTP = true
		_, err = sheaf.New(config)
		must(t, err)
	}
	for _, config := range []sheaf.Config{
		{Server: "http://sheaf.test"},
		{Server: "https://sheaf.test", Token: "a", HTTPClient: proxied},
		{Server: "http://localhost:7480", Token: "a"},
		{Server: "http://[::1]:7480", Token: "a"},
	} {
		_, err := sheaf.New(config)
		must(t, err)
	}
}

func TestATokenFileMayBeSavedAnotherWay(t *testing.T) {
	file, sent := filepath.Join(t.TempDir(), "token"), ""
	client := clientWith(t, sheaf.Config{Server: "https://sheaf.test", TokenFile: file}, func(request *http.Request) (*http.Response, error) {
		sent = request.Header.Get("Authorization")
		return answer(200, "application/json", `{"cursor": "1"}`)(request)
	})
	list := func(content string) error {
		must(t, os.WriteFile(file, []byte(content), 0o600))
		_, _, err := client.ListBundles(t.Context(), "")
		return err
	}
	must(t, list("\uFEFF abc \r\n"))
	equal(t, sent, "Bearer abc")
	failsWith(t, list("\xff\xfea\x00b\x00c\x00"), "UTF-16")
}
