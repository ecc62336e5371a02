package main

import (
	"fmt"
	"io"
	"os"
	"strconv"

	"golang.org/x/term"
)

// A style is an ANSI code. It only repeats what the text says.
type style string

const (
	bold  style = "1"
	faint style = "2"
	red   style = "31"
	green style = "32"
	amber style = "33"
	cyan  style = "36"
)

// screen writes lines that fit 100 columns. On a terminal, a line can be redrawn.
type screen struct {
	out              io.Writer
	terminal, colour bool
	steps            int
}

func newScreen(out *os.File) *screen {
	terminal := term.IsTerminal(int(out.Fd()))
	return &screen{out: out, terminal: terminal, colour: terminal && os.Getenv("NO_COLOR") == ""}
}

func (s *screen) paint(style style, text string) string {
	if !s.colour {
		return text
	}
	return "\x1b[" + string(style) + "m" + text + "\x1b[0m"
}

// draft shows a line until the next one replaces it. Only a terminal gets it.
func (s *screen) draft(format string, args ...any) {
	if s.terminal {
		fmt.Fprintf(s.out, "\r\x1b[K"+format, args...)
	}
}

func (s *screen) line(format string, args ...any) {
	s.draft("")
	fmt.Fprintf(s.out, format+"\n", args...)
}

func (s *screen) step(title, story string) {
	s.steps++
	s.line("")
	s.line("  %s  %s  %s", s.paint(cyan, strconv.Itoa(s.steps)), s.paint(bold, title), s.paint(faint, story))
}
