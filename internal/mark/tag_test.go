package mark

import (
	"io"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestEachMasterGetsItsSmallestTag(t *testing.T) {
	masterOf := func(key string) (int, error) {
		number, err := strconv.Atoi(key)
		return number / 10 % 3, err
	}
	tags := map[int]string{}
	until := func(count int) func(int, string) bool {
		return func(master int, tag string) bool {
			tags[master] = tag
			return len(tags) == count
		}
	}
	require.NoError(t, FindTags(masterOf, until(2)))
	require.Equal(t, map[int]string{0: "0", 1: "10"}, tags)
	require.ErrorIs(t, FindTags(masterOf, until(4)), ErrUnsettled)
	require.Equal(t, map[int]string{0: "0", 1: "10", 2: "20"}, tags)
	require.ErrorIs(t, FindTags(func(string) (int, error) { return 0, io.EOF }, until(1)), io.EOF)
}
