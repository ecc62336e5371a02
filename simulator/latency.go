package simulator

import (
	"cmp"
	"errors"
	"math"
	"math/rand/v2"
	"strings"
	"time"
)

// Latency is a log-normal distribution. As a flag it is P50:P99, or one duration for a constant.
type Latency struct {
	P50 time.Duration `json:"p50_ns"`
	P99 time.Duration `json:"p99_ns"`
}

func (l Latency) String() string { return l.P50.String() + ":" + l.P99.String() }

// Type names the flag's value in the help.
func (Latency) Type() string { return "p50:p99" }

// Set parses a flag.
func (l *Latency) Set(text string) error {
	median, tail, both := strings.Cut(text, ":")
	if !both {
		tail = median
	}
	p50, medianErr := time.ParseDuration(median)
	p99, tailErr := time.ParseDuration(tail)
	if medianErr != nil || tailErr != nil || p50 <= 0 || p99 < p50 || p99 > time.Minute {
		return errors.New("give a median above 0 and a 99th percentile from there up to 1m, as in 3ms:40ms")
	}
	*l = Latency{p50, p99}
	return nil
}

// sigma is the standard deviation of the latency's logarithm.
func (l Latency) sigma() float64 {
	const z99 = 2.326
	return math.Log(float64(cmp.Or(l.P99, 1))/float64(cmp.Or(l.P50, 1))) / z99
}

// at returns the latency that is z standard deviations above the median, up to an hour.
func (l Latency) at(z float64) time.Duration {
	return time.Duration(min(float64(l.P50)*math.Exp(l.sigma()*z), float64(time.Hour)))
}

func (l Latency) sample(random *rand.Rand) time.Duration { return l.at(random.NormFloat64()) }

// exceeded returns the milliseconds that the latency exceeds with a chance between 0 and 1.
func (l Latency) exceeded(chance float64) float64 {
	return milliseconds(l.at(math.Sqrt2 * math.Erfcinv(2*chance)))
}

// mean is in seconds.
func (l Latency) mean() float64 { return l.at(l.sigma() / 2).Seconds() }
