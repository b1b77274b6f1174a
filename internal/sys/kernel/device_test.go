package kernel

import (
	"encoding/binary"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/internal/sys/abi"
)

// plainDriver lacks the extended commands. It fills the answer to any other with ones.
type plainDriver struct{ File }

func (plainDriver) Ioctl(request []byte) error {
	const commandAt, answerSize = 24 + 8, 176 // the first attribute's data; struct ib_uverbs_query_device_resp
	if writeCommand(binary.NativeEndian.Uint64(request[commandAt:])) != abi.CmdQueryDevice {
		return syscall.EOPNOTSUPP
	}
	for i := len(request) - answerSize; i < len(request); i++ {
		request[i] = 0xff
	}
	return nil
}

func TestQueryDeviceFallsBackToThePlainCommand(t *testing.T) {
	attr, err := (&Context{file: plainDriver{}}).QueryDevice(Payload{})
	require.NoError(t, err)
	require.Equal(t, []uint64{1<<64 - 1, 1<<32 - 1, 0},
		[]uint64{attr.Base.FWVer, attr.DeviceCapFlagsEx, attr.MaxDMSize})
}
