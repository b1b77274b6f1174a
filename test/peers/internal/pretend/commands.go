package pretend

// #include <rdma/ib_user_ioctl_cmds.h>
// #include <rdma/ib_user_ioctl_verbs.h>
import "C"

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// A Verb says what a command does, whichever way it was sent.
type Verb string

// The verbs.
const (
	GetContext   Verb = "get context"
	QueryDevice  Verb = "query device"
	QueryPort    Verb = "query port"
	QueryGID     Verb = "query GID"
	CreateEvents Verb = "create event file"
	AllocPD      Verb = "allocate PD"
	RegisterMR   Verb = "register MR"
	AllocMW      Verb = "allocate MW"
	OpenXRCD     Verb = "open XRC domain"
	CreateAH     Verb = "create AH"
	CreateCQ     Verb = "create CQ"
	ResizeCQ     Verb = "resize CQ"
	CreateSRQ    Verb = "create SRQ"
	CreateQP     Verb = "create QP"
	ModifyQP     Verb = "modify QP"
	QueryQP      Verb = "query QP"
	CreateFlow   Verb = "create flow"
	AllocMemory  Verb = "allocate device memory"
	Destroy      Verb = "destroy"
	Other        Verb = "other command"

	// DriverMethod is left to the driver, which answers EPROTONOSUPPORT to
	// one that it does not know.
	DriverMethod Verb = "driver method"
)

// A handler answers the shared part of a command.
type handler struct {
	verb  Verb
	serve func(*Call) error
}

type method struct{ object, id uint16 }

var methods = map[method]handler{
	{C.UVERBS_OBJECT_DEVICE, C.UVERBS_METHOD_GET_CONTEXT}:            {GetContext, (*Call).getContext},
	{C.UVERBS_OBJECT_DEVICE, C.UVERBS_METHOD_QUERY_PORT}:             {QueryPort, (*Call).queryPort},
	{C.UVERBS_OBJECT_DEVICE, C.UVERBS_METHOD_QUERY_GID_TABLE}:        {QueryGID, (*Call).queryGIDTable},
	{C.UVERBS_OBJECT_DEVICE, C.UVERBS_METHOD_QUERY_GID_ENTRY}:        {QueryGID, (*Call).queryGIDEntry},
	{C.UVERBS_OBJECT_ASYNC_EVENT, C.UVERBS_METHOD_ASYNC_EVENT_ALLOC}: {CreateEvents, (*Call).createAsyncEvents},
	{C.UVERBS_OBJECT_CQ, C.UVERBS_METHOD_CQ_CREATE}:                  {CreateCQ, (*Call).createCQ},
	{C.UVERBS_OBJECT_SRQ, C.UVERBS_METHOD_SRQ_CREATE}:                {CreateSRQ, (*Call).createSRQ},
	{C.UVERBS_OBJECT_QP, C.UVERBS_METHOD_QP_CREATE}:                  {CreateQP, (*Call).createQP},
	{C.UVERBS_OBJECT_DM, C.UVERBS_METHOD_DM_ALLOC}:                   {AllocMemory, (*Call).allocMemory},
	{C.UVERBS_OBJECT_MR, C.UVERBS_METHOD_DM_MR_REG}:                  {RegisterMR, (*Call).registerDeviceMemory},
	{C.UVERBS_OBJECT_MR, C.UVERBS_METHOD_REG_DMABUF_MR}: {Other,
		func(*Call) error { return unix.EPROTONOSUPPORT }},
	{C.UVERBS_OBJECT_DM, C.UVERBS_METHOD_DM_FREE}:        destroyMethod(AllocMemory),
	{C.UVERBS_OBJECT_FLOW, C.UVERBS_METHOD_FLOW_DESTROY}: destroyMethod(CreateFlow),
	{C.UVERBS_OBJECT_PD, C.UVERBS_METHOD_PD_DESTROY}:     destroyMethod(AllocPD),
	{C.UVERBS_OBJECT_MR, C.UVERBS_METHOD_MR_DESTROY}:     destroyMethod(RegisterMR),
	{C.UVERBS_OBJECT_MW, C.UVERBS_METHOD_MW_DESTROY}:     destroyMethod(AllocMW),
	{C.UVERBS_OBJECT_XRCD, C.UVERBS_METHOD_XRCD_DESTROY}: destroyMethod(OpenXRCD),
	{C.UVERBS_OBJECT_AH, C.UVERBS_METHOD_AH_DESTROY}:     destroyMethod(CreateAH),
	{C.UVERBS_OBJECT_CQ, C.UVERBS_METHOD_CQ_DESTROY}:     destroyMethod(CreateCQ),
	{C.UVERBS_OBJECT_SRQ, C.UVERBS_METHOD_SRQ_DESTROY}:   destroyMethod(CreateSRQ),
	{C.UVERBS_OBJECT_QP, C.UVERBS_METHOD_QP_DESTROY}:     destroyMethod(CreateQP),
}

func (c *Call) serve() error {
	m := method{c.ObjectID, c.MethodID}
	if (m.object|m.id)&C.UVERBS_ID_NS_MASK != 0 {
		c.Verb = DriverMethod
		return nil
	}
	c.In, c.Out = c.Input(C.UVERBS_ATTR_UHW_IN), c.Output(C.UVERBS_ATTR_UHW_OUT)
	if m == (method{C.UVERBS_OBJECT_DEVICE, C.UVERBS_METHOD_INVOKE_WRITE}) {
		return c.invokeWrite()
	}
	h, ok := methods[m]
	if !ok {
		return fmt.Errorf("unknown method %d of object %d", m.id, m.object)
	}
	c.Verb = h.verb
	return h.serve(c)
}

// create makes the call's object and returns its handle.
func (c *Call) create() uint32 {
	c.Object = c.context.create(c.Verb)
	return c.Object.Handle
}

func (c *Call) find(handle uint64, created Verb) (err error) {
	c.Object, err = c.context.find(handle, created)
	return err
}

// named returns the object whose handle is in an attribute, or nil if the command lacks it.
func (c *Call) named(id uint16) *Object {
	if c.attr(id) == nil {
		return nil
	}
	return c.context.objects[c.Word(id)]
}

func (c *Call) destroy(handle uint64, created Verb) error {
	if err := c.find(handle, created); err != nil {
		return err
	}
	c.Object.Destroyed = true
	return nil
}

func destroyMethod(created Verb) handler {
	return handler{Destroy, func(c *Call) error {
		// Every such method numbers its attributes as this one does.
		if err := c.destroy(c.Word(C.UVERBS_ATTR_DESTROY_QP_HANDLE), created); err != nil {
			return err
		}
		Encode(c.Output(C.UVERBS_ATTR_DESTROY_QP_RESP), c.Object.events) // libibverbs waits for them
		return nil
	}}
}

func (c *Call) getContext() error {
	Encode(c.Output(C.UVERBS_ATTR_GET_CONTEXT_NUM_COMP_VECTORS), uint32(1))
	Encode(c.Output(C.UVERBS_ATTR_GET_CONTEXT_CORE_SUPPORT), uint64(C.IB_UVERBS_CORE_SUPPORT_OPTIONAL_MR_ACCESS))
	return nil
}

func (c *Call) queryPort() error {
	if c.Word(C.UVERBS_ATTR_QUERY_PORT_PORT_NUM) != 1 {
		return unix.EINVAL
	}
	Encode(c.Output(C.UVERBS_ATTR_QUERY_PORT_RESP), c.context.Device.port())
	return nil
}

func (c *Call) queryGIDTable() error {
	Encode(c.Output(C.UVERBS_ATTR_QUERY_GID_TABLE_RESP_ENTRIES), c.context.Device.gidEntry())
	Encode(c.Output(C.UVERBS_ATTR_QUERY_GID_TABLE_RESP_NUM_ENTRIES), uint64(1))
	return nil
}

func (c *Call) queryGIDEntry() error {
	if c.Word(C.UVERBS_ATTR_QUERY_GID_ENTRY_GID_INDEX) != 0 {
		return unix.EINVAL
	}
	Encode(c.Output(C.UVERBS_ATTR_QUERY_GID_ENTRY_RESP_ENTRY), c.context.Device.gidEntry())
	return nil
}

func (c *Call) createAsyncEvents() error {
	fd, err := c.context.eventFile()
	c.SetWord(C.UVERBS_ATTR_ASYNC_EVENT_ALLOC_FD_HANDLE, fd)
	return err
}

func (c *Call) createCQ() error {
	c.SetWord(C.UVERBS_ATTR_CREATE_CQ_HANDLE, uint64(c.create()))
	c.Object.Depth = Decode[uint32](c.Input(C.UVERBS_ATTR_CREATE_CQ_CQE))
	c.Object.cookie, c.Object.channel = c.Word(C.UVERBS_ATTR_CREATE_CQ_USER_HANDLE), c.Word(C.UVERBS_ATTR_CREATE_CQ_COMP_CHANNEL)
	Encode(c.Output(C.UVERBS_ATTR_CREATE_CQ_RESP_CQE), c.Object.Depth)
	return nil
}

func (c *Call) createSRQ() error {
	c.SetWord(C.UVERBS_ATTR_CREATE_SRQ_HANDLE, uint64(c.create()))
	c.Object.Depth = Decode[uint32](c.Input(C.UVERBS_ATTR_CREATE_SRQ_MAX_WR))
	c.Object.SGEs = Decode[uint32](c.Input(C.UVERBS_ATTR_CREATE_SRQ_MAX_SGE))
	Encode(c.Output(C.UVERBS_ATTR_CREATE_SRQ_RESP_MAX_WR), c.Object.Depth)
	Encode(c.Output(C.UVERBS_ATTR_CREATE_SRQ_RESP_MAX_SGE), c.Object.SGEs)
	Encode(c.Output(C.UVERBS_ATTR_CREATE_SRQ_RESP_SRQ_NUM), c.Object.Number)
	return nil
}

func (c *Call) createQP() error {
	c.SetWord(C.UVERBS_ATTR_CREATE_QP_HANDLE, uint64(c.create()))
	sizes := Decode[C.struct_ib_uverbs_qp_cap](c.Input(C.UVERBS_ATTR_CREATE_QP_CAP))
	c.Object.QP = QP{
		Type:      uint8(c.Word(C.UVERBS_ATTR_CREATE_QP_TYPE)),
		SendDepth: uint32(sizes.max_send_wr), SendSGEs: uint32(sizes.max_send_sge),
		RecvDepth: uint32(sizes.max_recv_wr), RecvSGEs: uint32(sizes.max_recv_sge),
		Inline: uint32(sizes.max_inline_data),
		SendCQ: c.named(C.UVERBS_ATTR_CREATE_QP_SEND_CQ_HANDLE),
		RecvCQ: c.named(C.UVERBS_ATTR_CREATE_QP_RECV_CQ_HANDLE),
		SRQ:    c.named(C.UVERBS_ATTR_CREATE_QP_SRQ_HANDLE),
	}
	Encode(c.Output(C.UVERBS_ATTR_CREATE_QP_RESP_CAP), sizes)
	Encode(c.Output(C.UVERBS_ATTR_CREATE_QP_RESP_QP_NUM), c.Object.Number)
	return nil
}
