package driver

import "github.com/goverbs/goverbs/internal/ibta"

// A QPState is a state of a queue pair.
type QPState uint8

// The states, numbered as the kernel's ib_qp_state.
const (
	StateReset QPState = iota
	StateInit
	StateRTR
	StateRTS
	StateSQD
	StateSQE
	StateError
)

// A QPMask says which fields of a QPAttr count.
type QPMask uint32

// The attributes, numbered as the kernel's ib_qp_attr_mask.
const (
	MaskState           QPMask = 1 << 0
	MaskNotifyDrained   QPMask = 1 << 2
	MaskAccess          QPMask = 1 << 3
	MaskPKeyIndex       QPMask = 1 << 4
	MaskPort            QPMask = 1 << 5
	MaskQKey            QPMask = 1 << 6
	MaskPath            QPMask = 1 << 7
	MaskMTU             QPMask = 1 << 8
	MaskTimeout         QPMask = 1 << 9
	MaskRetries         QPMask = 1 << 10
	MaskRNRRetries      QPMask = 1 << 11
	MaskRecvPSN         QPMask = 1 << 12
	MaskMaxReads        QPMask = 1 << 13
	MaskRNRDelay        QPMask = 1 << 15
	MaskSendPSN         QPMask = 1 << 16
	MaskMaxInboundReads QPMask = 1 << 17
	MaskDestQP          QPMask = 1 << 20
)

// A QPAttr holds the attributes of a queue pair.
type QPAttr struct {
	Mask                      QPMask
	State                     QPState
	Access                    Access
	PKeyIndex                 uint16
	Port                      uint8
	QKey                      uint32
	Path                      Path
	MTU                       ibta.MTUCode
	Timeout                   ibta.TimeoutCode
	RNRDelay                  ibta.RNRCode
	Retries, RNRRetries       uint8
	RecvPSN, SendPSN, DestQP  uint32
	MaxReads, MaxInboundReads uint8
}

// MovesTo reports whether a asks for the state s.
func (a *QPAttr) MovesTo(s QPState) bool { return a.Mask&MaskState != 0 && a.State == s }
