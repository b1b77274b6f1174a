//go:build integration

package toolbox_test

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/rdmanet"
	"github.com/goverbs/goverbs/test/internal/guest"
	"github.com/goverbs/goverbs/test/internal/rig"
	"github.com/goverbs/goverbs/uverbs"
)

func stock[T any](t *testing.T, args string) (list []T) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(guest.Run(t, "rdma", strings.Fields("-j "+args)...)), &list))
	return list
}

func TestCountersAgreeWithRDMAStatistic(t *testing.T) {
	x, _ := rig.Pair(rig.Open(t, guest.A.Device, netip.Addr{}), rig.Open(t, guest.B.Device, netip.Addr{}),
		uverbs.QPConfig{})
	x.Ping()
	want := map[string]uint64{}
	for name, value := range stock[map[string]json.RawMessage](t, "statistic show link rxe0/1")[0] {
		if n, err := strconv.ParseUint(string(value), 10, 64); err == nil && name != "ifindex" && name != "port" {
			want[name] = n
		}
	}
	require.Positive(t, want["sent_pkts"])

	bySysfs, byNetlink := map[string]uint64{}, map[string]uint64{}
	for _, c := range rig.Must(uverbs.Counters("rxe0"))(t) {
		bySysfs[c.Name] = c.Value
	}
	type reading struct{ Counters []counter }
	for _, c := range decodeLines[reading](t,
		newJail(t).goverbs(t, guest.Nobody, "counters -json -d rxe0").Wait())[0].Counters {
		byNetlink[c.Name] = c.Value
	}
	assert.Equal(t, want, bySysfs)
	assert.Equal(t, want, byNetlink)
	assert.Contains(t, goverbs(t, "counters -prometheus").Wait(),
		fmt.Sprintf(`rdma_counter_total{device="rxe0",port="1",group="hw",name="sent_pkts"} %d`+"\n",
			want["sent_pkts"]))
	fails(t, goverbs(t, "counters -d none"), 1, "rxe0, rxe1")
}

func TestResourcesAgreeWithRDMAResource(t *testing.T) {
	l := rig.Must(rdmanet.Listen("rdma", guest.B.IPv4.String()+":7600"))(t)
	defer l.Close()
	c := rig.Must(rdmanet.Dial("rdma", l.Addr().String()))(t)
	defer c.Close()
	defer rig.Must(l.Accept())(t).Close()
	h := rig.Open(t, guest.A.Device, netip.Addr{})
	for range 150 { // They fill several messages.
		h.End(uverbs.QPConfig{})
	}

	type entry struct {
		Device, Kind, Type, State, Source, Command string
		Thread, Number, PeerQP, Entries, Bytes     int
	}
	var want, got []entry
	for _, kind := range []string{"qp", "cq", "mr", "cm_id"} {
		for _, r := range stock[struct {
			Ifname, Type, State, Comm             string
			PID, LQPN, RQPN, CQN, CQE, MRN, MRLen int
			CMIDN                                 int    `json:"cm-idn"`
			Source                                string `json:"src-addr"`
		}](t, "resource show "+kind) {
			number := map[string]int{"qp": r.LQPN, "cq": r.CQN, "mr": r.MRN, "cm_id": r.CMIDN}[kind]
			want = append(want, entry{r.Ifname, kind, r.Type, r.State, r.Source, strings.Trim(r.Comm, "[]"), r.PID,
				number, r.RQPN, r.CQE, r.MRLen})
		}
	}
	require.NoError(t, json.Unmarshal([]byte(goverbs(t, "resources -json").Wait()), &got))
	for i := range got {
		got[i].Command = strings.Trim(got[i].Command, "[]")
	}
	require.Greater(t, len(want), 300)
	assert.ElementsMatch(t, want, got)
	assert.Regexp(t, `rxe1 +cm_id +\d+ +LISTEN 192.0.2.2:7600\n`,
		goverbs(t, fmt.Sprint("resources -d rxe1 -pid ", os.Getpid())).Wait())

	var dump strings.Builder
	require.NoError(t, uverbs.Dump(&dump))
	assert.Contains(t, dump.String(), "rxe1 RC QP", "the device that rdmanet has opened")
}
