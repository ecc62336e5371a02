package audit

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/invalidator/target"
)

// watchOne follows a key whose wrong fields, with their cached values, are those that wrong gives at each age.
func watchOne(t *testing.T, w *Watch, wrong func(age time.Duration) (map[string]string, error)) (settled Finding, looks int) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		check := func(context.Context, []Location) ([]Finding, error) {
			fields, err := wrong(time.Since(began))
			f := Finding{Location: Location{Target: target.Key("k")}, Verdict: Consistent}
			for name, cached := range fields {
				f.Verdict, f.Differences = Mismatch, append(f.Differences, newDifference(name, cached, time.Now().String()))
			}
			looks++
			return []Finding{f}, err
		}
		first, _ := check(t.Context(), nil)
		require.Empty(t, w.Add(append(first, first...)))
		require.Equal(t, 1, w.Len(), "a key that SCAN gives twice")
		for w.Len() > 0 {
			time.Sleep(max(time.Until(w.Next()), time.Millisecond))
			if findings, _ := w.Recheck(t.Context(), 1, check); len(findings) > 0 {
				settled = findings[0]
			}
		}
	})
	return settled, looks
}

func TestOnlyAValueThatStaysWrongIsStuck(t *testing.T) {
	type fields = map[string]string
	const wait = 10 * time.Second
	until := func(end time.Duration) func(time.Duration) (fields, error) {
		return func(age time.Duration) (fields, error) {
			if age < end {
				return fields{"n": "1"}, nil
			}
			return nil, nil
		}
	}

	f, looks := watchOne(t, &Watch{Wait: wait}, until(time.Hour))
	assert.Equal(t, []any{Stuck, wait, 15}, []any{f.Verdict, f.WrongFor, looks})

	f, _ = watchOne(t, &Watch{Wait: wait}, until(9*time.Second))
	assert.Equal(t, Healed, f.Verdict, "a slow delete")

	f, _ = watchOne(t, &Watch{Wait: wait}, func(age time.Duration) (fields, error) { return fields{"n": age.String()}, nil })
	assert.Equal(t, []any{Healed, firstPause}, []any{f.Verdict, f.WrongFor}, "a hot key that is always one write behind")

	f, _ = watchOne(t, &Watch{Wait: wait}, func(age time.Duration) (fields, error) { return fields{"views": age.String(), "name": "old"}, nil })
	assert.Equal(t, Stuck, f.Verdict, "a stuck field beside a counter")

	f, _ = watchOne(t, &Watch{Wait: wait, Excused: func(age time.Duration) bool { return age < time.Minute }}, until(50*time.Second))
	assert.Equal(t, Healed, f.Verdict, "a daemon that is behind")

	f, _ = watchOne(t, &Watch{Wait: time.Second}, func(age time.Duration) (fields, error) {
		if age > 0 && age < 2*time.Second {
			return fields{"n": "1"}, errors.New("down")
		}
		return until(time.Second)(age)
	})
	assert.Equal(t, Healed, f.Verdict, "a look that fails proves nothing")
}

func TestSharesNeverFlatter(t *testing.T) {
	assert.Equal(t, "–", Tally{Unverifiable: 5}.Share().Percent())
	assert.Nil(t, Tally{}.Bound())
	for want, tally := range map[string]Tally{
		"99.99999% 7.0 nines": {Checked: 10_000_001, Stuck: 1},
		"99.9% 3.0 nines":     {Checked: 1000, Stuck: 1},
		"66.6% 0.4 nines":     {Checked: 3, Stuck: 1},
		"0% 0.0 nines":        {Checked: 3, Stuck: 3},
		"100% over 3.0 nines": {Checked: 1000},
	} {
		assert.Equal(t, want, tally.Share().Percent()+" "+tally.Share().InNines())
	}
	// Wilson's interval for 10 in 100 is 0.0552 to 0.1744.
	assert.InDelta(t, 1-0.1744, Tally{Checked: 100, Stuck: 10}.Bound().Value, 0.0001)
}
