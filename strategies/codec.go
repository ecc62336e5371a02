package strategies

import (
	"bytes"
	"encoding/json"
	"fmt"
	"unsafe"
)

// Codec turns values into what Redis stores, and back. Unmarshal is given a pointer, and must not keep or change data.
type Codec interface {
	Marshal(value any) ([]byte, error)
	Unmarshal(data []byte, value any) error
}

// decodeOwned decodes data that nobody will change, so a Raw string can be the reply itself. Copying it would be
// most of what a hit costs over a bare GET.
func decodeOwned[T any](codec Codec, data []byte) (T, error) {
	if _, raw := codec.(Raw); raw {
		var value T
		if text, isString := any(&value).(*string); isString {
			*text = unsafe.String(unsafe.SliceData(data), len(data))
			return value, nil
		}
	}
	var value T
	err := codec.Unmarshal(data, &value)
	return value, err
}

// JSON is the default codec: encoding/json.
type JSON struct{}

// Marshal implements [Codec].
func (JSON) Marshal(value any) ([]byte, error) { return json.Marshal(value) }

// Unmarshal implements [Codec].
func (JSON) Unmarshal(data []byte, value any) error { return json.Unmarshal(data, value) }

// Raw is the codec that stores a string or a []byte as it is.
type Raw struct{}

// Marshal implements [Codec].
func (Raw) Marshal(value any) ([]byte, error) {
	switch value := value.(type) {
	case string:
		return []byte(value), nil
	case []byte:
		return bytes.Clone(value), nil
	}
	return nil, fmt.Errorf("the Raw codec takes a string or []byte, not %T: use JSON or a codec of your own", value)
}

// Unmarshal implements [Codec].
func (Raw) Unmarshal(data []byte, value any) error {
	switch value := value.(type) {
	case *string:
		*value = string(data)
	case *[]byte:
		*value = bytes.Clone(data)
	default:
		return fmt.Errorf("the Raw codec fills a string or []byte, not %T: use JSON or a codec of your own", value)
	}
	return nil
}
