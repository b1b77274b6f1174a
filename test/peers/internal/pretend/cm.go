package pretend

// #include <infiniband/verbs.h>
// #include <rdma/rdma_user_cm.h>
import "C"

import (
	"encoding/binary"
	"errors"
	"sync"

	"golang.org/x/sys/unix"
)

// A connectionManager is as much of rdma_cm as it takes to connect two QPs of the device, over IPv4. An event channel is
// a pipe that holds a byte for each event, so that it can be polled and blocks as the device file does.
type connectionManager struct {
	mu       sync.Mutex
	channels []*channel
	ids      []*cmID // by handle
}

// These are of enum rdma_cm_event_type, whose header cannot be included beside the kernel's.
const (
	eventAddrResolved  = 0
	eventRouteResolved = 2
	eventRequest       = 4
	eventResponse      = 5
	eventEstablished   = 9
)

type channel struct {
	inode  uint64
	signal int // the end that is written
	events []C.struct_rdma_ucm_event_resp
}

type cmID struct {
	handle        C.__u32
	uid           C.__u64
	channel       *channel
	local, remote C.struct_sockaddr_in6 // Each holds a sockaddr_in.
	listening     bool
	peer          *cmID
	qp            C.__u32
}

func (m *connectionManager) open(flags int) (int, error) {
	var ends [2]int
	var st unix.Stat_t
	if err := errors.Join(unix.Pipe2(ends[:], unix.O_CLOEXEC|flags), unix.Fstat(ends[0], &st)); err != nil {
		return 0, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.channels = append(m.channels, &channel{inode: st.Ino, signal: ends[1]})
	return ends[0], nil
}

// release leaves the channels of librdmacm open. Its own threads poll them, and would spin on a pipe that has ended.
func (m *connectionManager) release() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.channels = nil
}

func channelOf(fd int) *channel {
	var st unix.Stat_t
	k := running.Load()
	if k == nil || unix.Fstat(fd, &st) != nil || st.Mode&unix.S_IFMT != unix.S_IFIFO {
		return nil
	}
	k.cm.mu.Lock()
	defer k.cm.mu.Unlock()
	for _, c := range k.cm.channels {
		if c.inode == st.Ino {
			return c
		}
	}
	return nil
}

// cmDevice is the connection manager as package ucma sees it.
type cmDevice struct{ kernel *Kernel }

func (d cmDevice) Open() (int, error) { return d.kernel.cm.open(unix.O_NONBLOCK) }

func (d cmDevice) Write(fd int, command []byte) error {
	const headerSize = C.sizeof_struct_rdma_ucm_cmd_hdr
	m, c, header := &d.kernel.cm, channelOf(fd), Decode[C.struct_rdma_ucm_cmd_hdr](command)
	if c == nil || len(command) < headerSize {
		return unix.EINVAL
	}
	if header.cmd == C.RDMA_USER_CM_CMD_GET_EVENT {
		if _, err := unix.Read(fd, make([]byte, 1)); err != nil {
			return err
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return d.serve(c, header, command[headerSize:])
}

func (d cmDevice) serve(c *channel, header C.struct_rdma_ucm_cmd_hdr, in []byte) error {
	m := &d.kernel.cm
	out := func(address C.__u64) []byte { return Memory(uint64(address), int(header.out)) }
	switch header.cmd {
	case C.RDMA_USER_CM_CMD_CREATE_ID:
		cmd := Decode[C.struct_rdma_ucm_create_id](in)
		Encode(out(cmd.response), m.add(cmID{uid: cmd.uid, channel: c}).handle)
	case C.RDMA_USER_CM_CMD_DESTROY_ID:
		cmd := Decode[C.struct_rdma_ucm_destroy_id](in)
		m.ids[cmd.id].listening = false
		clear(out(cmd.response))
	case C.RDMA_USER_CM_CMD_MIGRATE_ID:
		cmd := Decode[C.struct_rdma_ucm_migrate_id](in)
		m.ids[cmd.id].channel = c
		clear(out(cmd.response))
	case C.RDMA_USER_CM_CMD_BIND_IP:
		cmd := Decode[C.struct_rdma_ucm_bind_ip](in)
		m.ids[cmd.id].local = cmd.addr
	case C.RDMA_USER_CM_CMD_LISTEN:
		m.ids[Decode[C.struct_rdma_ucm_listen](in).id].listening = true
	case C.RDMA_USER_CM_CMD_RESOLVE_IP:
		cmd := Decode[C.struct_rdma_ucm_resolve_ip](in)
		id := m.ids[cmd.id]
		id.local, id.remote = cmd.dst_addr, cmd.dst_addr
		id.local.sin6_port++
		return id.raise(eventAddrResolved, id, nil)
	case C.RDMA_USER_CM_CMD_RESOLVE_ROUTE:
		id := m.ids[Decode[C.struct_rdma_ucm_resolve_route](in).id]
		return id.raise(eventRouteResolved, id, nil)
	case C.RDMA_USER_CM_CMD_QUERY_ROUTE:
		cmd := Decode[C.struct_rdma_ucm_query](in)
		Encode(out(cmd.response), d.route(m.ids[cmd.id]))
	case C.RDMA_USER_CM_CMD_INIT_QP_ATTR:
		cmd := Decode[C.struct_rdma_ucm_init_qp_attr](in)
		Encode(out(cmd.response), m.ids[cmd.id].qpAttr(cmd.qp_state))
	case C.RDMA_USER_CM_CMD_CONNECT:
		cmd := Decode[C.struct_rdma_ucm_connect](in)
		return m.connect(m.ids[cmd.id], &cmd.conn_param)
	case C.RDMA_USER_CM_CMD_ACCEPT:
		cmd := Decode[C.struct_rdma_ucm_accept](in)
		id := m.ids[cmd.id]
		if cmd.conn_param.valid == 0 { // The client confirms.
			return id.peer.raise(eventEstablished, id.peer, nil)
		}
		id.uid, id.qp = cmd.uid, cmd.conn_param.qp_num
		return id.peer.raise(eventResponse, id.peer, &cmd.conn_param)
	case C.RDMA_USER_CM_CMD_GET_EVENT:
		Encode(out(Decode[C.struct_rdma_ucm_get_event](in).response), c.events[0])
		c.events = c.events[1:]
	case C.RDMA_USER_CM_CMD_SET_OPTION, C.RDMA_USER_CM_CMD_DISCONNECT:
	default: // That includes the commands for addresses of InfiniBand, which librdmacm tries first.
		return unix.EINVAL
	}
	return nil
}

func (m *connectionManager) add(id cmID) *cmID {
	id.handle = C.__u32(len(m.ids))
	m.ids = append(m.ids, &id)
	return &id
}

// raise queues an event about an identifier, which for a request is not the listener itself.
func (id *cmID) raise(kind C.__u32, about *cmID, param *C.struct_rdma_ucm_conn_param) error {
	event := C.struct_rdma_ucm_event_resp{uid: id.uid, id: about.handle, event: kind}
	if param != nil {
		param.responder_resources, param.initiator_depth = param.initiator_depth, param.responder_resources
		Encode(event.param[:], *param)
	}
	id.channel.events = append(id.channel.events, event)
	_, err := unix.Write(id.channel.signal, []byte{0})
	return err
}

func (m *connectionManager) connect(id *cmID, param *C.struct_rdma_ucm_conn_param) error {
	for _, l := range m.ids {
		if l.listening && l.local.sin6_port == id.remote.sin6_port {
			id.qp = param.qp_num
			id.peer = m.add(cmID{channel: l.channel, local: id.remote, remote: id.local, peer: id})
			return l.raise(eventRequest, id.peer, param)
		}
	}
	return unix.ECONNREFUSED
}

func (d cmDevice) route(id *cmID) C.struct_rdma_ucm_query_route_resp {
	route := C.struct_rdma_ucm_query_route_resp{
		node_guid: Decode[C.__u64](binary.BigEndian.AppendUint64(nil, nodeGUID)), ibdev_index: C.__u32(d.kernel.index),
		src_addr: id.local, dst_addr: id.remote, port_num: 1,
	}
	if id.remote.sin6_family != 0 {
		route.num_paths, route.ib_route[0].mtu = 1, C.IBV_MTU_4096
	}
	return route
}

func (id *cmID) qpAttr(state C.__u32) C.struct_ib_uverbs_qp_attr {
	attr := C.struct_ib_uverbs_qp_attr{
		qp_state: state, port_num: 1, path_mtu: C.IBV_MTU_4096, timeout: 14, retry_cnt: 7, rnr_retry: 7,
		qp_access_flags: C.IBV_ACCESS_REMOTE_WRITE, ah_attr: C.struct_ib_uverbs_ah_attr{dlid: LID, port_num: 1},
	}
	switch state {
	case C.IBV_QPS_INIT:
		attr.qp_attr_mask = C.IBV_QP_STATE | C.IBV_QP_ACCESS_FLAGS | C.IBV_QP_PKEY_INDEX | C.IBV_QP_PORT
	case C.IBV_QPS_RTR:
		attr.dest_qp_num = id.peer.qp
		attr.qp_attr_mask = C.IBV_QP_STATE | C.IBV_QP_AV | C.IBV_QP_PATH_MTU | C.IBV_QP_DEST_QPN | C.IBV_QP_RQ_PSN |
			C.IBV_QP_MAX_DEST_RD_ATOMIC | C.IBV_QP_MIN_RNR_TIMER
	default:
		attr.qp_attr_mask = C.IBV_QP_STATE | C.IBV_QP_SQ_PSN | C.IBV_QP_TIMEOUT | C.IBV_QP_RETRY_CNT | C.IBV_QP_RNR_RETRY |
			C.IBV_QP_MAX_QP_RD_ATOMIC
	}
	return attr
}
