package canal_test

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cachecanal/cachecanal/canal"
)

var (
	everyCollation = flag.Bool("every-collation", false, "compare the alphabets of all the server's collations with it, and not a sample")
	collationSeed  = flag.Uint64("collation-seed", 1, "the seed of the collations and the texts that are compared")
)

// trickyCollations have several levels, contractions, expansions, or ASCII letters that are equal.
var trickyCollations = strings.Fields(`utf8mb4_0900_ai_ci utf8mb4_0900_as_cs utf8mb4_hu_0900_ai_ci utf8mb4_da_0900_as_cs
	utf8mb4_uca1400_ai_ci utf8mb4_uca1400_ai_cs utf8mb4_uca1400_czech_nopad_as_ci utf8mb4_general_ci utf8mb4_unicode_ci
	utf8mb4_bin utf8mb4_turkish_ci utf8mb4_roman_ci utf8mb4_danish_ci latin1_swedish_ci latin1_german2_ci latin2_czech_cs
	tis620_thai_nopad_ci`)

// foldedCollations are the servers' defaults, and some with contractions and expansions. A folding takes longer to learn.
var foldedCollations = strings.Fields(`utf8mb4_0900_ai_ci utf8mb4_hu_0900_ai_ci utf8mb4_uca1400_ai_ci utf8mb4_general_ci utf8mb4_bin
	utf8mb4_danish_ci latin1_german2_ci`)

// lookalikes has in each line some texts that some collation finds equal.
var lookalikes = [][]string{
	{"e", "E", "é", "É", "e\u0301", "ｅ", "ë"}, {"ss", "ß", "s", "ſ", "SS", "ẞ"}, {"ae", "æ", "ä", "a", "Æ", "{", "[", "]"},
	{"aa", "å", "a\u030a", "Aa", "AA", "a\u200ba", "a"}, {"ue", "ü", "u", "y", "v", "w"}, {"oe", "œ", "ö", "ø", "o", "\\", "|"},
	{"i", "I", "ı", "İ", "j", "y", "í"}, {"ch", "Ch", "CH", "c\u00adh", "çh", "č", "c"}, {"ccs", "cscs", "Ccs", "cs"},
	{"dzs", "ddzs", "dzsdzs", "ǆ", "dz", "ǳ"}, {"ll", "l·l", "ŀl", "ł", "l"}, {"lj", "ǉ", "nj", "ǌ", "ñ", "n"},
	{"", "\u200b", "\x00", "\x01", "\u00ad", "\u0301", "\ufe0f", "\t", "\u0e48"}, {" ", "\u00a0", "\u3000", "  ", ""},
	{"fi", "ﬁ", "ffi", "ﬃ"}, {"1", "①", "¹", "١", "１"}, {"(10)", "⑽", "viii", "Ⅷ"}, {"...", "…", "-", "‐", "_"},
	{"?", "😀", "李", "я", "@", "`", "~", "^"}, {"k", "K", "th", "þ", "d", "ð", "đ"}, {"rad/s2", "㎯", "a.m.", "㏂", "tm", "™"},
}

func TestAnAlphabetHasEveryPlainTextThatTheServerFindsEqual(t *testing.T) {
	onEachServer(t, func(r *rig) {
		random := rand.New(rand.NewPCG(*collationSeed, 0))
		var texts []string
		for range 70 {
			lines := [][]string{lookalikes[random.IntN(len(lookalikes))], lookalikes[random.IntN(len(lookalikes))]}
			for range 6 {
				texts = append(texts, lines[0][random.IntN(len(lines[0]))]+lines[1][random.IntN(len(lines[1]))])
			}
		}
		texts = slices.Compact(slices.Sorted(slices.Values(append(texts, slices.Concat(lookalikes...)...))))
		r.exec("SET sql_mode = ''; CREATE TABLE texts (id INT, text VARCHAR(30) CHARACTER SET utf8mb4)")
		values := make([]string, len(texts))
		for i, text := range texts {
			values[i] = fmt.Sprintf("(%d, _utf8mb4 X'%x')", i, text)
		}
		r.exec("INSERT INTO texts VALUES " + strings.Join(values, ","))

		column := map[bool]string{true: "FULL_COLLATION_NAME", false: "COLLATION_NAME"}[r.mariaDB]
		all := r.pairs("SELECT CHARACTER_SET_NAME, " + column + " FROM information_schema.COLLATION_CHARACTER_SET_APPLICABILITY " +
			"WHERE CHARACTER_SET_NAME <> 'binary' ORDER BY 2")
		for _, names := range all {
			if *everyCollation || slices.Contains(trickyCollations, names[1]) || random.IntN(len(all)) < 4 {
				r.compareAlphabet(&canal.Column{Charset: names[0], Collation: names[1]}, texts)
			}
			if *everyCollation || slices.Contains(foldedCollations, names[1]) {
				r.compareFolding(&canal.Column{Charset: names[0], Collation: names[1]})
			}
		}
	})
}

// compareFolding uses the tables that compareAlphabet has filled.
func (r *rig) compareFolding(column *canal.Column) {
	// The weights of these do not show how they compare.
	if slices.Contains([]string{"latin2_czech_cs", "cp1250_czech_cs", "tis620_thai_nopad_ci"}, column.Collation) {
		return
	}
	folding, err := r.source.Folding(r.t.Context(), column)
	require.NoError(r.t, err, column.Collation)
	for _, pair := range r.pairs("SELECT a.text, b.text FROM a, b WHERE a.id < b.id AND STRCMP(a.text, b.text) = 0") {
		require.Equal(r.t, folding.Fold(pair[0]), folding.Fold(pair[1]), "%+q under %s with the seed %d", pair, column.Collation, *collationSeed)
	}
	if strings.HasPrefix(column.Charset, "utf8") {
		assert.Equal(r.t, "cafes 7 한국 李 я", folding.Fold("cafes 7 한국 李 я"), column.Collation)
	}
}

func (r *rig) pairs(query string) (pairs [][2]string) {
	rows, err := r.session.QueryContext(r.t.Context(), query)
	require.NoError(r.t, err)
	defer rows.Close()
	for rows.Next() {
		var pair [2]string
		require.NoError(r.t, rows.Scan(&pair[0], &pair[1]))
		pairs = append(pairs, pair)
	}
	require.NoError(r.t, rows.Err())
	return pairs
}

func (r *rig) compareAlphabet(column *canal.Column, texts []string) {
	name := fmt.Sprint(column.Collation, " with the seed ", *collationSeed)
	alphabet, err := r.source.Alphabet(r.t.Context(), column, func(byte) bool { return true })
	if errors.Is(err, canal.ErrOpaqueCollation) {
		assert.Contains(r.t, []string{"latin2_czech_cs", "cp1250_czech_cs"}, column.Collation)
		return
	}
	require.NoError(r.t, err, name)
	assert.Greater(r.t, len(alphabet.Characters), 55, name)
	r.exec(fmt.Sprintf("DROP TEMPORARY TABLE IF EXISTS a, b; CREATE TEMPORARY TABLE a (id INT, text VARCHAR(30) COLLATE %s) "+
		"SELECT id, CONVERT(text USING %s) text FROM texts; CREATE TEMPORARY TABLE b SELECT * FROM a", column.Collation, column.Charset))
	stored := r.pairs("SELECT id, text FROM a ORDER BY id")
	values, equalsOf := make([]string, len(stored)), map[string][]string{}
	for i := range stored {
		values[i] = stored[i][1]
	}
	equals, err := alphabet.Equals(r.t.Context(), values)
	require.NoError(r.t, err, name)
	var plain []string
	for i, text := range texts {
		equalsOf[values[i]] = equals[i]
		if strings.Trim(text, alphabet.Characters) == "" && !strings.HasSuffix(text, " ") {
			plain = append(plain, stored[i][0])
		}
	}
	// STRCMP compares the texts themselves, where a join would compare their hashes.
	found := r.pairs("SELECT a.text, b.text FROM a, b WHERE a.id IN (" + strings.Join(plain, ",") + ") AND STRCMP(a.text, b.text) = 0")
	require.NotEmpty(r.t, found, name)
	for _, pair := range found {
		if !assert.Contains(r.t, equalsOf[pair[1]], pair[0], "%+q under %s", pair[1], name) {
			return
		}
	}
}
