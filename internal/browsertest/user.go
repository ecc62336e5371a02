package browsertest

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/internal/servertest"
)

// Shows waits until a visible element that a CSS selector matches holds the text.
func (p *Page) Shows(selector, text string) {
	p.t.Helper()
	servertest.Eventually(p.t, func() error {
		if have := strings.Join(p.Texts(selector), "\n"); !strings.Contains(have, text) {
			return fmt.Errorf("%s shows %q, and not %q", selector, have, text)
		}
		return nil
	})
}

// Await waits until a JavaScript expression is true.
func (p *Page) Await(expression string) {
	p.t.Helper()
	servertest.Eventually(p.t, func() error {
		if !Evaluate[bool](p, expression) {
			return fmt.Errorf("%s is false", expression)
		}
		return nil
	})
}

// Press holds the mouse's button down on an element. release lets go at the same place.
func (p *Page) Press(selector string) (release func()) {
	p.t.Helper()
	at := Evaluate[struct{ X, Y float64 }](p, `(e => {
		e.scrollIntoView({block: "nearest"})
		const box = e.getBoundingClientRect()
		return {X: box.x + box.width / 2, Y: box.y + box.height / 2}
	})(document.querySelector(`+strconv.Quote(selector)+`))`)
	button := func(event input.DispatchMouseEventType) {
		p.Do(chromedp.MouseEvent(event, at.X, at.Y, chromedp.ButtonLeft, chromedp.ClickCount(1)))
	}
	button(chromedp.MousePressed)
	return func() { button(chromedp.MouseReleased) }
}

// Screenshots is [Page.Screenshot] on a laptop and on a phone, in light and in dark. It ends on the laptop, in light.
func (p *Page) Screenshots(name string) {
	p.t.Helper()
	if os.Getenv("SCREENSHOTS") == "" {
		return
	}
	for _, view := range []struct {
		suffix, scheme string
		width          int64
	}{{"-phone-dark", "dark", 390}, {"-phone", "light", 390}, {"-dark", "dark", 1280}, {"", "light", 1280}} {
		_, err := chromedp.Call(p.Context, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
			Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: view.scheme}},
		})
		require.NoError(p.t, err)
		p.Do(chromedp.EmulateViewport(view.width, 800))
		Evaluate[bool](p, "scrollTo(0, 0), true")
		p.Screenshot(name + view.suffix)
	}
}
