package canal

import (
	"context"
	"fmt"
	"strings"

	"github.com/cachecanal/cachecanal/canal/internal/collation"

	"github.com/cachecanal/cachecanal/canal/internal/wire"
)

// Alphabet is some ASCII characters that a column's collation tells apart. Its Equals method gives the texts of only
// those that the collation finds equal to a value.
type Alphabet = collation.Alphabet

// ErrOpaqueCollation is wrapped by the error for a collation whose weights do not show which texts are equal.
var ErrOpaqueCollation = collation.ErrOpaque

// Alphabet returns that of a text column, from the characters that are wanted. The error may wrap [ErrOpaqueCollation].
func (s *Source) Alphabet(ctx context.Context, column *Column, wanted func(byte) bool) (*Alphabet, error) {
	return collation.NewAlphabet(ctx, s.db, column, wanted)
}

// Folding gives one text for all those that a collation finds equal.
type Folding = collation.Folding

// Folding returns that of a text column. It asks the server about every character, so the caller should keep it.
func (s *Source) Folding(ctx context.Context, column *Column) (*Folding, error) {
	return collation.LearnFolding(ctx, s.db, column)
}

// ASCIIFolding returns a folding for printable ASCII, from the exported fields of another.
func ASCIIFolding(pads bool, pairs []string) *Folding { return collation.NewFolding(pads, pairs) }

// TellsLabelsApart reports whether the collation of an ENUM or a SET finds no two of its values equal.
func (s *Source) TellsLabelsApart(ctx context.Context, column *Column) (bool, error) {
	return collation.TellsLabelsApart(ctx, s.db, column)
}

// IsLegacyCharset reports whether [StoredBytes] and [StoredText] know the character set.
func IsLegacyCharset(charset string) bool { return collation.IsLegacyCharset(charset) }

// StoredBytes returns the bytes that a column of a legacy character set holds for a [Value]'s text.
func StoredBytes(charset string, text []byte) (stored []byte, ok bool) {
	return collation.StoredBytes(charset, text)
}

// StoredText is the inverse of [StoredBytes].
func StoredText(charset string, stored []byte) (text []byte, ok bool) {
	return collation.StoredText(charset, stored)
}

func (c *conn) charsets(ctx context.Context) *wire.Charsets {
	return &wire.Charsets{Convert: func(charset string, prefix []byte) ([]string, error) {
		terms := make([]string, 256)
		for last := range terms {
			terms[last] = fmt.Sprintf("CONVERT(CONVERT(UNHEX('%x%02x') USING %s) USING utf8mb4) AS c", prefix, last, QuoteName(charset))
		}
		return c.row(ctx, "SELECT "+strings.Join(terms, ","))
	}}
}
