package monitor

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/internal/browsertest"
	"github.com/cachecanal/cachecanal/invalidator/target"
	"github.com/cachecanal/cachecanal/report/audit"
)

const (
	healthy = "The pipeline is healthy"
	outage  = "Keys are not being deleted"
)

// tab is the dashboard in a browser, under a proxy's prefix. The test plays the daemon.
type tab struct {
	*browsertest.Page
	t       *testing.T
	monitor *Monitor
	trouble atomic.Pointer[error]
	// proxy, if set, sees each request first, and reports whether it has answered.
	proxy atomic.Pointer[func(http.ResponseWriter, *http.Request) bool]
}

func openTab(t *testing.T) *tab {
	t.Parallel()
	b, c, mux := &tab{t: t}, configFor(t, 1, "users"), http.NewServeMux()
	c.Audit.Rate, c.MySQL.Addr, c.Redis.Addrs = 20, "db:3306", []string{"cache:6379"}
	b.fail(nil)
	b.monitor = New(c, nil, func() error { return *b.trouble.Load() }, slog.New(slog.DiscardHandler))
	b.monitor.audit.worked = time.Now().Add(time.Hour) // No audit runs, and a notice of that would move the page.
	b.monitor.Register(mux)
	server := httptest.NewServer(http.StripPrefix("/prefix", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if proxy := b.proxy.Load(); proxy == nil || !(*proxy)(w, r) {
			mux.ServeHTTP(w, r)
		}
	})))
	t.Cleanup(server.Close)
	b.Page = browsertest.Open(t, server.URL+"/prefix/")
	return b
}

func (b *tab) fail(err error) { b.trouble.Store(&err) }

func (b *tab) intercept(proxy func(http.ResponseWriter, *http.Request) bool) { b.proxy.Store(&proxy) }

func (b *tab) text(expression string) string {
	b.t.Helper()
	return browsertest.Evaluate[string](b.Page, "String("+expression+")")
}

// findStuck has the audit find these users stuck, once each.
func findStuck(t *testing.T, m *Monitor, first, last int) {
	p := m.current.Load()
	for id := first; id <= last; id++ {
		require.NoError(t, m.audit.count(t.Context(), p, []audit.Finding{{
			Location: audit.Location{Target: target.Key("users:" + strconv.Itoa(id))}, Template: p.config.Compiled.Templates[0], Verdict: audit.Stuck,
			Differences: []audit.Difference{{Field: "n"}},
		}}))
	}
}

func TestASelectionNeitherHoldsThePageBackNorIsLost(t *testing.T) {
	b := openTab(t)
	b.text("getSelection().selectAllChildren(document.body)")
	b.fail(errors.New("try 1 at db:3306 failed after 9 s"))
	b.Shows("h1", outage)

	require.Equal(t, "true", b.text("(getSelection().empty(), find('db:3306 failed'))"))
	b.fail(errors.New("try 20 at db:3306 failed after 2 min or so"))
	b.Shows(".notice", "try 20")
	require.Equal(t, "db:3306 failed", b.text("getSelection()"))

	// A copy must not take a part of a number.
	require.Equal(t, "true", b.text("(getSelection().empty(), find('try 20'))"))
	b.fail(errors.New("try 201 at db:3306 failed"))
	b.Shows(".notice", "try 201")
	require.Equal(t, "try 201", b.text("getSelection()"))
}

func TestRefreshesKeepFocusScrollTypingAndClicks(t *testing.T) {
	b := openTab(t)
	findStuck(t, b.monitor, 5, 5)
	b.Shows("#audit a", "users:5")
	b.Do(chromedp.SendKeys(chromedp.CSS("input"), "half typ"), chromedp.Focus(chromedp.CSS("#audit a")))
	findStuck(t, b.monitor, 1, 20)
	b.Shows("h1", "20 stuck keys")
	require.Equal(t, "A users:5", b.text("document.activeElement.tagName + ' ' + document.activeElement.innerText.slice(0, 9)"))
	require.Equal(t, "half typ", b.text("document.querySelector('input').value"))

	// A new notice moves the link from under the mouse.
	release := b.Press(`#audit a[href*="5"]`)
	b.fail(errors.New("down"))
	b.Shows("h1", outage)
	release()
	b.Shows("#story", "users:5")

	b.fail(errors.New("a\nb\nc\nd\nfifth; fix: one\nsixth; fix: two"))
	b.Click("summary")
	b.fail(errors.New("a\nb\nc\nd\nfifth; fix: one\nsixth; fix: three"))
	b.Shows("details", "fifth\nFix: one\nsixth\nFix: three")

	b.Do(chromedp.EmulateViewport(390, 500))
	const top = "Math.round(document.querySelector('#rules').getBoundingClientRect().top)"
	before := b.text("(document.querySelector('#rules').scrollIntoView(), " + top + ")")
	b.fail(nil)
	b.Shows("h1", "20 stuck keys")
	b.Await("Math.abs(" + top + " - " + before + ") < 2")
}

func TestAskShowsItsAnswerAndKeepsItCurrent(t *testing.T) {
	b := openTab(t)
	b.Do(chromedp.EmulateViewport(390, 500))
	b.monitor.Observe(changed(1, 1, 1))
	b.Do(chromedp.SendKeys(chromedp.CSS("input"), "users:1\r"), chromedp.WaitVisible(chromedp.CSS("#story table")))
	const answerIsInView = "(box => box.top >= 0 && box.top < innerHeight - 40)(document.querySelector('#story').getBoundingClientRect())"
	b.Await(answerIsInView)
	require.Equal(t, "INPUT", b.text("document.activeElement.tagName"))
	require.NotContains(t, b.Texts("#story")[0], "Now")
	require.Regexp(t, `As of \d{4}-\d\d-\d\d \d\d:\d\d:\d\d UTC`, b.Texts("#story")[0])

	findStuck(t, b.monitor, 1, 1)
	b.Shows("#story", "the audit found it stuck")

	// A question that is never answered holds up nothing else, and leaves no other key's answer in its place.
	b.intercept(func(_ http.ResponseWriter, r *http.Request) bool {
		if r.FormValue("key") == "users:12" {
			<-r.Context().Done()
		}
		return false
	})
	b.Do(chromedp.KeyEvent("2\r"))
	b.fail(errors.New("down"))
	b.Shows("h1", outage)
	require.NotContains(t, b.Texts("#why")[0], "found it stuck")

	b.text("history.back()")
	b.Shows("#story", "the audit found it stuck")
	b.Do(chromedp.Reload())
	b.Await(answerIsInView)
}

func TestAQuestionThatTimedOutIsSoonAskedAgain(t *testing.T) {
	b := openTab(t)
	b.text("window.pauses = [], window.setTimeout = (set => (run, ms) => (pauses.push(ms), set(run, ms)))(setTimeout)")
	b.intercept(func(_ http.ResponseWriter, r *http.Request) bool {
		if r.FormValue("key") != "" {
			<-r.Context().Done()
		}
		return false
	})
	b.Do(chromedp.SendKeys(chromedp.CSS("input"), "users:1\r"), chromedp.WaitVisible(chromedp.CSS(".unanswered")))
	require.Equal(t, "2000", b.text("Math.max(...pauses)"))
	b.proxy.Store(nil)
	b.Shows("#story:not(.unanswered)", "As of")
}

func TestAnOldPageSaysSo(t *testing.T) {
	b := openTab(t)
	for _, answer := range []func(http.ResponseWriter, *http.Request){
		func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "", http.StatusBadGateway) },
		func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "<h1>Please log in</h1>") },
		func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.WriteString(w, "<!doctype html>")
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
		},
	} {
		b.intercept(func(w http.ResponseWriter, r *http.Request) bool { answer(w, r); return true })
		b.Shows("h1", "The daemon does not answer")
		require.Regexp(t, `as of \d{4}-\d\d-\d\d \d\d:\d\d:\d\d UTC`, b.text("document.body.innerText"))
		require.NotContains(t, b.text("document.title + document.body.innerText"), healthy)
		b.proxy.Store(nil)
		b.Shows("h1", healthy)
	}

	b.intercept(func(w http.ResponseWriter, r *http.Request) bool {
		if r.URL.Path == "/dashboard.js" {
			http.NotFound(w, r)
		}
		return r.URL.Path == "/dashboard.js"
	})
	b.Do(chromedp.Reload())
	b.Await("document.querySelector('#still')?.checkVisibility({visibilityProperty: true}) === true")
}

func TestAHiddenTabDoesNotStayGreen(t *testing.T) {
	b := openTab(t)
	setState := func(state page.SetWebLifecycleStateState) {
		_, err := chromedp.Call(b.Context, page.SetWebLifecycleState, page.SetWebLifecycleStateParams{State: state})
		require.NoError(t, err)
	}
	b.text(`["freeze", "resume"].forEach(name => document.addEventListener(name, () => window[name] = document.title + document.body.innerText))`)
	setState(page.SetWebLifecycleStateStateFrozen)
	setState(page.SetWebLifecycleStateStateActive)
	b.Await("document.hidden && 'resume' in window")

	b.fail(errors.New("down"))
	b.Await(fmt.Sprintf("document.hidden && document.title.includes(%q)", outage))
	require.NotContains(t, b.text("freeze + resume"), healthy)
}

func TestTheAuditCardKeepsKeysApartFromChecks(t *testing.T) {
	b := openTab(t)
	for range 6 {
		findStuck(t, b.monitor, 1, 14)
	}
	b.Shows("#checks", "84 checks")
	b.Shows("h1", "The audit found 14 stuck keys")
	require.Equal(t, []string{"14 stuck keys"}, b.Texts("#audit .figure"))
	require.Contains(t, b.Texts("#rules")[0], "14 stuck keys")
	require.Regexp(t, `^FAILED\s+84 checks`, b.Texts("#audit .legend .bad")[0])
	require.Len(t, b.Texts("#audit a"), 8)
	require.Contains(t, b.Texts("#audit")[0], "6 more keys")
}
