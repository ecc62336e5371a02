package report

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/cachecanal/cachecanal/internal/text"
)

// maxSampleKeys bounds a sample of a fixed size, which is held in memory.
const maxSampleKeys = 500_000

// Sample is a number of keys, or a share of them, to draw at random. The zero value is every key.
type Sample struct {
	Keys  int
	Share float64
}

// Set reads a flag's value: 10000, 1% or 0.01.
func (s *Sample) Set(value string) error {
	digits, isPercent := strings.CutSuffix(strings.TrimSpace(value), "%")
	n, err := strconv.ParseFloat(strings.TrimSpace(digits), 64)
	switch {
	case err == nil && isPercent && 0 < n && n <= 100:
		*s = Sample{Share: n / 100}
	case err == nil && !isPercent && 0 < n && n <= 1 && strings.Contains(digits, "."):
		*s = Sample{Share: n}
	case err == nil && !isPercent && 1 <= n && n <= maxSampleKeys && n == float64(int(n)):
		*s = Sample{Keys: int(n)}
	default:
		return fmt.Errorf("that is not a sample; fix: give a number of keys up to %s, such as 10000, or a share, such as 1%%", text.Number(maxSampleKeys))
	}
	return nil
}

func (s *Sample) String() string {
	switch {
	case s.Keys > 0:
		return strconv.Itoa(s.Keys)
	case s.Share > 0:
		return fmt.Sprintf("%g%%", s.Share*100)
	}
	return ""
}

// Type names the flag's value in the help.
func (*Sample) Type() string { return "size" }
