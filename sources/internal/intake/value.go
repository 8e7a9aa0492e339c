package intake

import (
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/millrace/millrace/sources/internal/sqlread"
	"github.com/millrace/millrace/stream/change"
)

// Infer returns the kind that holds a JSON value exactly.
func Infer(value gjson.Result) change.Kind {
	switch value.Type {
	case gjson.True, gjson.False:
		return change.Bool
	case gjson.Number:
		if _, err := strconv.ParseInt(value.Raw, 10, 64); err == nil {
			return change.Int64
		}
		return change.Decimal
	case gjson.JSON:
		return change.JSON
	default:
		return change.String
	}
}

// Plain returns the reader of values as people write them in JSON: numbers bare
// or quoted, times in ISO 8601, bytes in base64.
func Plain(t change.Type) Reader {
	return func(into *change.Vector, value gjson.Result) error {
		if value.Type == gjson.String && t.Kind != change.JSON {
			return AppendText(into, t, value.Str)
		}
		if t.Kind == change.Bytes {
			return notA(t, value.Raw)
		}
		return AppendText(into, t, value.Raw)
	}
}

// escapes matches each escape of a JSON string; its group is half of a surrogate pair.
var escapes = regexp.MustCompile(`(?i)\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f])|\\.`)

// hasHalfPair reports whether a string has an escape that is no character, which gjson turns into U+FFFD.
func hasHalfPair(value gjson.Result) bool {
	const quotes = 2
	if value.Type != gjson.String || len(value.Raw) == len(value.Str)+quotes || !strings.Contains(value.Str, "\uFFFD") {
		return false
	}
	return slices.ContainsFunc(escapes.FindAllStringSubmatch(value.Raw, -1), func(match []string) bool { return match[1] != "" })
}

func notA(t change.Type, text string) error { return fmt.Errorf("%.60q is not a value of %s", text, t) }

// AppendText appends what text spells, in the canonical form of t's kind.
func AppendText(into *change.Vector, t change.Type, text string) error {
	ok := true
	switch t.Kind {
	case change.String:
		into.AppendText(text)
	case change.JSON:
		if ok = valid(text); ok {
			into.AppendText(text)
		}
	case change.Bytes:
		data, err := base64.StdEncoding.DecodeString(text)
		if ok = err == nil; ok {
			into.AppendBytes(data)
		}
	case change.Int16, change.Int32, change.Int64:
		n, err := strconv.ParseInt(text, 10, 16<<(t.Kind-change.Int16))
		if ok = err == nil; ok {
			into.AppendInt(n)
		}
	case change.Decimal:
		ok = appendDecimal(into, t, text)
	case change.UUID:
		if ok = isUUID(text); ok {
			into.AppendText(strings.ToLower(text))
		}
	case change.Date, change.Time, change.Timestamp, change.TimestampTZ:
		ok = appendMoment(into, text)
	default:
		ok = into.AppendParsed(text) == nil
	}
	if !ok {
		return notA(t, text)
	}
	return nil
}

func isUUID(text string) bool {
	if len(text) != 36 || text[8] != '-' || text[13] != '-' || text[18] != '-' || text[23] != '-' {
		return false
	}
	data, err := hex.DecodeString(strings.ReplaceAll(text, "-", ""))
	return err == nil && len(data) == 16
}

// appendDecimal fills the fraction to the column's scale, as a database does.
func appendDecimal(into *change.Vector, t change.Type, text string) bool {
	const longestExponent = len("e+308")
	if e := strings.IndexAny(text, "eE"); e >= 0 && len(text)-e > longestExponent || len(text) > MaxDigits {
		return false
	}
	if t.Precision > 0 && t.Scale > 0 && text != "" && strings.Trim(text, "-.0123456789") == "" && strings.Trim(text, "-.") != "" {
		whole, fraction, _ := strings.Cut(text, ".")
		if len(fraction) < t.Scale {
			text = whole + "." + fraction + strings.Repeat("0", t.Scale-len(fraction))
		}
	}
	return sqlread.AppendText(into, []byte(text)) == nil
}

// MaxDigits is the length of the longest decimal.
const MaxDigits = 1 << 14

// appendMoment takes a Z on a kind with no zone, as Debezium writes one there.
func appendMoment(into *change.Vector, text string) bool {
	kind := into.Kind()
	if kind != change.Time && (text == "infinity" || text == "-infinity") {
		into.AppendText(text)
		return true
	}
	// Package time would cut a fraction beyond nanoseconds.
	if _, fraction, _ := strings.Cut(text, "."); len(fraction)-len(strings.TrimLeft(fraction, "0123456789")) > 9 {
		return false
	}
	text = strings.Replace(text, "T", " ", 1)
	layout := kind.Layout()
	if kind == change.TimestampTZ {
		layout += "Z07:00"
	} else {
		text = strings.TrimSuffix(text, "Z")
	}
	moment, err := time.Parse(layout, text)
	if err == nil {
		into.AppendTime(moment)
	}
	return err == nil
}
