package canal

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAnOffsetThatMayBeLeftOverIsNotBelieved(t *testing.T) {
	var l landmarks
	for _, end := range []Point{{"log.1", 500}, {"log.1", 700}, {"log.1", 900}, {"log.2", 500}, {"log.2", 900}} {
		l.addEnd(end)
	}
	assert.True(t, l.confirm(Point{"log.2", 500}))
	assert.False(t, l.confirm(Point{"log.2", 600}))
	assert.False(t, l.confirm(Point{"log.2", 900}))
}

func TestAFileSettlesWithACommitPastItsOwnCheckpoint(t *testing.T) {
	var l landmarks
	commit := func(offset uint64) {
		l.addEnd(Point{"log.2", offset})
		assert.True(t, l.confirm(Point{"log.2", offset}))
	}
	l.passLastCheckpoint(Point{"log.1", 300})
	commit(500)
	l.passLastCheckpoint(Point{"log.2", 800})
	commit(700)
	assert.Empty(t, l.settledFile())
	commit(900)
	assert.Equal(t, "log.2", l.settledFile())
}
