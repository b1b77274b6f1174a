package kernel

import (
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"

	"github.com/goverbs/goverbs/internal/driver"
)

func TestQuotasOfBothVersionsOfCgroups(t *testing.T) {
	const mounts = "30 1 0:26 / /cg/unified rw shared:9 - cgroup2 none rw\n31 1 0:27 /pods /cg/rdma rw - cgroup " +
		"cgroup rw,rdma\n"
	for groups, dir := range map[string]string{"0::/a/b": "cg/unified", "7:rdma:/pods/a/b\n0::/elsewhere": "cg/rdma"} {
		root := fstest.MapFS{}
		for name, text := range map[string]string{
			"proc/self/cgroup": groups, "proc/self/mountinfo": mounts,
			dir + "/a/b/rdma.max":     "rxe0 hca_handle=max hca_object=8\nrxe1 hca_handle=3 hca_object=max",
			dir + "/a/b/rdma.current": "rxe0 hca_handle=1 hca_object=5",
			dir + "/a/rdma.max":       "rxe0 hca_handle=2 hca_object=max",
		} {
			root[name] = &fstest.MapFile{Data: []byte(text)}
		}
		assert.Equal(t, []driver.Quota{
			{Group: "/a/b", Resource: "hca_object", Used: 5, Max: 8},
			{Group: "/a", Resource: "hca_handle", Max: 2},
		}, quotas(root, "rxe0"))
	}
	assert.Empty(t, quotas(fstest.MapFS{}, "rxe0"))
}
