package lease

import (
	"crypto/sha256"
	"encoding/hex"
)

// Name turns any bytes into a name of at most limit bytes that every server accepts: the readable start of the
// original, for whoever inspects the server, and 128 bits of its SHA-256, which keep names apart.
func Name(name string, limit int) string {
	sum := sha256.Sum256([]byte(name))
	suffix := "-" + hex.EncodeToString(sum[:16])
	label := []byte(name[:min(len(name), limit-len(suffix))])
	for i, c := range label {
		plain := 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || c == ':' || c == '-'
		if !plain {
			label[i] = '_'
		}
	}
	return string(label) + suffix
}
