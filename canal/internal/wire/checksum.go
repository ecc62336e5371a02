package wire

import (
	"encoding/binary"
	"hash/crc32"
	"math"
)

// hash/crc32 uses the processor's instructions only for whole blocks, of which it needs four. It takes the rest a byte
// at a time, which for the small events of a single-row transaction is an eighth of the daemon's work.
const (
	crcBlock       = 16
	leastCRCBlocks = 4
)

// checksummer has room for a small event and its padding.
type checksummer [32 * crcBlock]byte

// sum returns the CRC-32 of an event. It pads a small one to whole blocks with leading zeros, which leave a state of
// zero as it is. Inverting the first four bytes then stands in for the usual first state.
func (c *checksummer) sum(event []byte) uint32 {
	if len(event) > len(c) || len(event) < crc32.Size {
		return crc32.ChecksumIEEE(event)
	}
	padded := c[:max((len(event)+crcBlock-1)/crcBlock, leastCRCBlocks)*crcBlock]
	start := len(padded) - len(event)
	clear(padded[:leastCRCBlocks*crcBlock])
	copy(padded[start:], event)
	binary.LittleEndian.PutUint32(padded[start:], ^binary.LittleEndian.Uint32(event))
	return crc32.Update(math.MaxUint32, crc32.IEEETable, padded)
}
