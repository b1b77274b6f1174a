//go:build integration

package nic

import (
	"compress/gzip"
	"errors"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/test/internal/guest"
)

// pyverbsSuite is where Debian's python3-pyverbs keeps rdma-core's own tests.
const pyverbsSuite = "/usr/share/doc/rdma-core/tests"

// A test costs a second on Ethernet, so that port runs only what is its own.
var (
	onInfiniBand = []string{
		"test_addr.AHTest.test_create_ah", "test_atomic", "test_cq", "test_cq_events", "test_cqex",
		"test_device.DMTest", "test_mr.MRTest", "test_mr.MWTest", "test_mr.DeviceMemoryAPITest",
		"test_mr.DeviceMemoryTest",
		"test_mlx5_dc.DCTest.test_dc_send", "test_mlx5_dc.DCTest.test_dc_rdma_write",
		"test_qpex.QpExTestCase.test_qp_ex_ud_send_imm", "test_qpex.QpExTestCase.test_qp_ex_ud_zero_size",
		"test_qpex.QpExTestCase.test_qp_ex_xrc_send_imm", "test_qpex.QpExTestCase.test_qp_ex_rc_rdma_write_imm",
		"test_qpex.QpExTestCase.test_qp_ex_rc_rdma_read_zero_size", "test_qpex.QpExTestCase.test_qp_ex_rc_bind_mw",
		"test_qp.QPTest.test_modify_ud_qp", "test_qp.QPTest.test_query_rc_qp",
	}
	onEthernet = []string{
		"test_flow", "test_mlx5_timestamp.TimeStampTest.test_timestamp_free_running_recv_raw_traffic",
		"test_rdmacm.CMTestCase.test_rdmacm_async_multicast_traffic",
		"test_rdmacm.CMTestCase.test_rdmacm_async_udp_traffic",
	}
)

func TestPyverbs(t *testing.T) {
	chosen := onInfiniBand
	if ethernet() {
		chosen = onEthernet
	}
	dir := filepath.Join(t.TempDir(), "tests")
	require.NoError(t, os.Mkdir(dir, 0o755))
	// The runner imports every module it finds, so it gets only these.
	for _, name := range append(strings.Fields("__init__ args_parser run_tests base base_rdmacm efa_base mlx5_base "+
		"rdmacm_utils utils"), chosen...) {
		module, _, _ := strings.Cut(name, ".")
		require.NoError(t, os.WriteFile(filepath.Join(dir, module+".py"), pythonModule(t, module), 0o644))
	}
	cmd := exec.CommandContext(t.Context(), "/usr/bin/python3",
		append([]string{filepath.Join(dir, "run_tests.py"), "-v", "--dev", device}, chosen...)...)
	cmd.Dir = dir
	suite := guest.StartCommand(t, cmd)
	for _, name := range chosen { // each has its own time limit, since all together take minutes on a busy host
		suite.AwaitOutput("(tests." + name)
	}
	output := suite.Wait()
	assert.True(t, strings.HasSuffix(output, "\nOK\n"), "every test must run and pass:\n%s", output)
	t.Log(output[max(strings.LastIndex(output, "Ran "), 0):])
}

// pythonModule reads a file of the suite, of which Debian compresses the larger.
func pythonModule(t *testing.T, name string) []byte {
	t.Helper()
	path := filepath.Join(pyverbsSuite, name+".py")
	text, err := os.ReadFile(path)
	if !errors.Is(err, fs.ErrNotExist) {
		require.NoError(t, err)
		return text
	}
	file, err := os.Open(path + ".gz")
	require.NoError(t, err, "install python3-pyverbs, with its documentation")
	defer file.Close()
	reader, err := gzip.NewReader(file)
	require.NoError(t, err)
	text, err = io.ReadAll(reader)
	require.NoError(t, err)
	return text
}
