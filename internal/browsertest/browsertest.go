// Package browsertest opens pages in headless Chromium for tests.
package browsertest

import (
	"context"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/internal/servers"
	"github.com/cachecanal/cachecanal/internal/servertest"
)

// Page is one tab. Its methods end the test when they fail.
type Page struct {
	t testing.TB
	// Context is for chromedp actions that have no method here.
	Context context.Context
}

// Open starts a browser, 1366 by 900, and loads url. The browser ends with the test.
func Open(t testing.TB, url string) *Page {
	t.Helper()
	program, err := servers.Program("CHROMIUM", "chromium")
	servertest.Started(t, err)
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(program), chromedp.WSURLReadTimeout(servertest.Patience), chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		// Chromium looks up its maker's hosts at every start, and a page under test needs nothing but loopback.
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE "+servers.Host),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0))
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, options...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)
	page := &Page{t, ctx}
	page.Do(chromedp.EmulateViewport(1366, 900), chromedp.Navigate(url))
	return page
}

// OpenHTML serves html on loopback and opens it. A request for anything else fails the test, so a page that
// passes is self-contained as far as relative links go.
func OpenHTML(t testing.TB, html []byte) *Page {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/" && r.URL.Path != "/favicon.ico" {
			t.Errorf("the page asked for %s", r.URL)
		}
		w.Header().Set("Content-Type", "text/html")
		_, _ = w.Write(html)
	}))
	t.Cleanup(server.Close)
	return Open(t, server.URL)
}

// Do runs chromedp actions.
func (p *Page) Do(actions ...chromedp.Action[chromedp.Void]) {
	p.t.Helper()
	require.NoError(p.t, chromedp.Do(p.Context, actions...))
}

// Click waits for the element that a CSS selector names, and clicks it with the mouse.
func (p *Page) Click(selector string) {
	p.t.Helper()
	p.Do(chromedp.Click(chromedp.CSS(selector)))
}

// Texts returns the text of each visible element that a CSS selector matches.
func (p *Page) Texts(selector string) []string {
	p.t.Helper()
	return Evaluate[[]string](p, "[...document.querySelectorAll("+strconv.Quote(selector)+")]"+
		".filter(e => e.checkVisibility()).map(e => e.innerText ?? e.textContent)")
}

// Evaluate returns the value of a JavaScript expression.
func Evaluate[T any](p *Page, expression string) T {
	p.t.Helper()
	value, err := chromedp.Run(p.Context, chromedp.Evaluate[T](expression))
	require.NoError(p.t, err)
	return value
}

// Screenshot saves the whole page as name.png in the folder that SCREENSHOTS names. Without that it does nothing.
func (p *Page) Screenshot(name string) {
	p.t.Helper()
	if dir := os.Getenv("SCREENSHOTS"); dir != "" {
		png, err := chromedp.Run(p.Context, chromedp.FullScreenshot(100))
		require.NoError(p.t, err)
		require.NoError(p.t, os.WriteFile(filepath.Join(dir, name+".png"), png, 0o644))
	}
}
