package uverbs_test

import (
	"encoding"
	"encoding/hex"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/uverbs"
)

// These are version 1 of each stored form. Every later release must read them.
const (
	endpointBinaryV1 = "0102" + "00000000000000000000ffffc0000201" + "0007" + "0400" + "00000011" + "00abcdef" + "11111111" + "0102030405060708" + "0010"
	endpointTextV1   = "v1,type=UD,gid=192.0.2.1,lid=7,qp=17,psn=11259375,mtu=1024,qkey=0x11111111,dckey=0x102030405060708,reads=16"
	remoteBinaryV1   = "01" + "00007f0000001000" + "0000000000000040" + "000002a7"
	remoteTextV1     = "v1,addr=0x7f0000001000,len=64,key=0x2a7"
)

var (
	endpointV1 = uverbs.Endpoint{
		Type: uverbs.UD, GID: netip.MustParseAddr("192.0.2.1"), LID: 7, QP: 17, PSN: 0xabcdef, MTU: 1024,
		QKey: 0x11111111, DCKey: 0x0102030405060708, MaxInboundReads: uverbs.Set(16),
	}
	remoteV1 = uverbs.NewRemote(0x7f0000001000, 64, 0x2a7)
)

type storable[T any] interface {
	*T
	encoding.BinaryMarshaler
	encoding.BinaryUnmarshaler
	encoding.TextMarshaler
	encoding.TextUnmarshaler
}

func unhex(text string) []byte { return must(hex.DecodeString(text)) }

// roundTrip checks that a value survives both forms, and returns them.
func roundTrip[T any, P storable[T]](t *testing.T, value T) (binary, text []byte) {
	t.Helper()
	binary, err := P(&value).MarshalBinary()
	require.NoError(t, err)
	text, err = P(&value).MarshalText()
	require.NoError(t, err)
	var fromBinary, fromText T
	require.NoError(t, P(&fromBinary).UnmarshalBinary(binary))
	require.NoError(t, P(&fromText).UnmarshalText(text))
	require.Equal(t, value, fromBinary)
	require.Equal(t, value, fromText)
	return binary, text
}

func TestVersion1Forms(t *testing.T) {
	binary, text := roundTrip(t, endpointV1)
	assert.Equal(t, unhex(endpointBinaryV1), binary)
	assert.Len(t, binary, uverbs.EndpointSize)
	assert.Equal(t, endpointTextV1, string(text))

	binary, text = roundTrip(t, remoteV1)
	assert.Equal(t, unhex(remoteBinaryV1), binary)
	assert.Len(t, binary, uverbs.RemoteSize)
	assert.Equal(t, remoteTextV1, string(text))
}

func TestTransportNumbersAreStable(t *testing.T) {
	for number, kind := range []uverbs.QPType{
		uverbs.RC, uverbs.UC, uverbs.UD, uverbs.SRD, uverbs.XRCSend, uverbs.XRCRecv, uverbs.DCInitiator,
		uverbs.DCTarget, uverbs.RawPacket,
	} {
		binary, _ := roundTrip(t, uverbs.Endpoint{Type: kind})
		assert.Equal(t, byte(number), binary[1], kind)
	}
}

func TestSparseValuesSurvive(t *testing.T) {
	roundTrip(t, uverbs.Endpoint{LID: 3, MaxInboundReads: uverbs.Set(0)})
	roundTrip(t, uverbs.Endpoint{GID: netip.MustParseAddr("fe80::1")})
	roundTrip(t, uverbs.Remote{})
	roundTrip(t, uverbs.NewRemote(math.MaxUint64, 1, 0))
}

func TestTypedTextReadsAsTheCleanForm(t *testing.T) {
	replace := func(pairs ...string) func(string) string { return strings.NewReplacer(pairs...).Replace }
	for name, retype := range map[string]func(string) string{
		"lower case":      strings.ToLower,
		"upper case":      strings.ToUpper,
		"after commas":    replace(",", ", "),
		"around all":      replace(",", " ,\t", "=", " = "),
		"no-break spaces": replace(",", ",\u00a0"),
		"wrapped":         replace(",", ",\r\n  "),
		"leading zeros":   replace("qp=", "qp=00", "len=", "len=0", "0x", "0x00"),
		"from a file":     func(text string) string { return "\ufeff" + text + "\r\n" },
		"last comma":      func(text string) string { return text + "," },
		"reordered": func(text string) string {
			parts := strings.Split(text, ",")
			slices.Reverse(parts[1:])
			return strings.Join(parts, ",")
		},
	} {
		var endpoint uverbs.Endpoint
		require.NoError(t, endpoint.UnmarshalText([]byte(retype(endpointTextV1))), name)
		assert.Equal(t, endpointV1, endpoint, name)
		var remote uverbs.Remote
		require.NoError(t, remote.UnmarshalText([]byte(retype(remoteTextV1))), name)
		assert.Equal(t, remoteV1, remote, name)
	}
}

func TestBadEndpointsAreNamed(t *testing.T) {
	edit := func(old, replacement string) string { return strings.Replace(endpointTextV1, old, replacement, 1) }
	for text, want := range map[string]string{
		"":                                               "format version v1",
		edit("v1", "v2"):                                 `"v2"`,
		edit("UD", "TCP"):                                `type cannot be "TCP"`,
		edit("192.0.2.1", "host"):                        `gid cannot be "host"`,
		edit("lid=7", "lid=70000"):                       `lid cannot be "70000"`,
		edit("qp=17", "qp=16777216"):                     "QP is 16777216",
		edit("mtu=1024", "mtu=1500"):                     "MTU is 1500",
		edit(",reads=16", ""):                            "reads is missing",
		edit("reads=16", "reads=16,x="):                  `"x" is unknown`,
		edit("qp=17", "qp=17,QP=18"):                     "qp is given twice",
		edit("qp=17", "qp 17"):                           "name=value",
		edit("qp=17", "qp=1 7"):                          `qp cannot be "1 7"`,
		edit("qp=17", "qp="):                             `qp cannot be ""`,
		edit("qp=17", "qp=0000ab"):                       "after 0x",
		edit("qp=17", "qp=17"+strings.Repeat(",", 5000)): "the limit is 4096",
	} {
		e := endpointV1
		err := e.UnmarshalText([]byte(text))
		require.ErrorIs(t, err, uverbs.ErrInvalid, text)
		require.ErrorContains(t, err, want)
		require.Equal(t, endpointV1, e)
	}
	var e uverbs.Endpoint
	require.ErrorContains(t, e.UnmarshalBinary(unhex("02"+endpointBinaryV1[2:])), "version 2")
	require.ErrorContains(t, e.UnmarshalBinary(unhex(endpointBinaryV1+"00")), "45 bytes")
	require.ErrorContains(t, e.UnmarshalBinary(nil), "0 bytes")
}

func TestRemoteSections(t *testing.T) {
	assert.Equal(t, uverbs.NewRemote(0x7f0000001008, 56, 0x2a7), remoteV1.Section(8, 56))
	roundTrip(t, remoteV1.Section(64, 0))
	for _, bad := range []uverbs.Remote{
		remoteV1.Section(8, 57), remoteV1.Section(-1, 1), remoteV1.Section(0, -1),
		remoteV1.Section(math.MaxInt, math.MaxInt),
		remoteV1.Section(65, 0).Section(0, 0), uverbs.NewRemote(math.MaxUint64, 2, 0), uverbs.NewRemote(0, -5, 0),
	} {
		assert.Zero(t, bad.Len())
		_, err := bad.MarshalBinary()
		require.ErrorIs(t, err, uverbs.ErrOutOfRange)
		_, err = bad.MarshalText()
		require.ErrorIs(t, err, uverbs.ErrOutOfRange)
	}
}

// fuzzForms checks that whatever is accepted survives being written again.
func fuzzForms[T any, P storable[T]](f *testing.F, binary, text string) {
	f.Helper()
	f.Add(unhex(binary))
	f.Add(unhex("01" + strings.Repeat("ff", len(binary)/2-1)))
	f.Add([]byte(text))
	f.Add([]byte("v1,"))
	f.Fuzz(func(t *testing.T, data []byte) {
		var value T
		for _, read := range []func([]byte) error{P(&value).UnmarshalBinary, P(&value).UnmarshalText} {
			if err := read(data); err != nil {
				require.ErrorIs(t, err, uverbs.ErrInvalid)
			} else {
				roundTrip[T, P](t, value)
			}
		}
	})
}

func FuzzEndpoint(f *testing.F) { fuzzForms[uverbs.Endpoint](f, endpointBinaryV1, endpointTextV1) }

func FuzzRemote(f *testing.F) { fuzzForms[uverbs.Remote](f, remoteBinaryV1, remoteTextV1) }

func TestOptionalPrintsItsValue(t *testing.T) {
	assert.Contains(t, fmt.Sprintf("%+v", uverbs.QPAttr{State: uverbs.Set(uverbs.StateRTS)}), "{State:RTS Port:absent ")
}
