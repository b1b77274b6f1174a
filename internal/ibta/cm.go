package ibta

import "fmt"

// A RejectReason is the reason in a connection manager's REJ message.
type RejectReason uint16

// The reasons that need more than words.
const (
	RejectNoQP                RejectReason = 1
	RejectNoResources         RejectReason = 3
	RejectTimeout             RejectReason = 4
	RejectUnsupported         RejectReason = 5
	RejectInvalidServiceID    RejectReason = 8
	RejectStaleConnection     RejectReason = 10
	RejectPortCMRedirect      RejectReason = 24
	RejectInvalidMTU          RejectReason = 26
	RejectConsumer            RejectReason = 28
	RejectInvalidClassVersion RejectReason = 31
)

var rejectWords = [...]string{
	RejectNoQP:                "the peer has no queue pair to spare",
	2:                         "the peer has no end-to-end context to spare",
	RejectNoResources:         "the peer is out of resources",
	RejectTimeout:             "the peer stopped waiting",
	RejectUnsupported:         "the peer does not support the request",
	6:                         "the peer does not know this connection",
	7:                         "the peer does not know this instance of the connection",
	RejectInvalidServiceID:    "nothing listens on that port",
	9:                         "the peer does not take this type of queue pair",
	RejectStaleConnection:     "the peer still has an older connection to this queue pair; close the Conn of that",
	11:                        "the reliable datagram channel does not exist",
	12:                        "the peer does not have the path's GID",
	13:                        "the peer does not have the path's LID",
	14:                        "the peer does not take the service level",
	15:                        "the peer does not take the traffic class",
	16:                        "the peer does not take the hop limit",
	17:                        "the peer does not take the packet rate",
	18:                        "the peer does not have the alternate path's GID",
	19:                        "the peer does not have the alternate path's LID",
	20:                        "the peer does not take the alternate service level",
	21:                        "the peer does not take the alternate traffic class",
	22:                        "the peer does not take the alternate hop limit",
	23:                        "the peer does not take the alternate packet rate",
	RejectPortCMRedirect:      "the peer points to another connection manager",
	25:                        "the peer points to another port",
	RejectInvalidMTU:          "the peer does not take the path's MTU",
	27:                        "the peer cannot serve so many reads at once",
	RejectConsumer:            "the peer's program refused, or its backlog is full",
	29:                        "the peer does not take the count of RNR retries",
	30:                        "the peer already has a connection with this identifier",
	RejectInvalidClassVersion: "the peer speaks another version of the protocol",
	32:                        "the peer does not take the flow label",
	33:                        "the peer does not take the alternate flow label",
	35:                        "the peer does not support a vendor's option",
}

func (r RejectReason) String() string {
	if int(r) < len(rejectWords) && rejectWords[r] != "" {
		return rejectWords[r]
	}
	return fmt.Sprintf("unknown reason %d", uint16(r))
}

// A LookupStatus is the status in the answer to a lookup of a datagram service (SIDR_REP).
type LookupStatus int32

// The failures.
const (
	LookupUnsupported        LookupStatus = 1
	LookupRejected           LookupStatus = 2
	LookupNoQP               LookupStatus = 3
	LookupRedirect           LookupStatus = 4
	LookupUnsupportedVersion LookupStatus = 5
)

// Reason returns what a connection would have been rejected with.
func (s LookupStatus) Reason() RejectReason {
	switch s {
	case LookupUnsupported:
		return RejectInvalidServiceID
	case LookupNoQP:
		return RejectNoQP
	case LookupRedirect:
		return RejectPortCMRedirect
	case LookupUnsupportedVersion:
		return RejectInvalidClassVersion
	default:
		return RejectConsumer
	}
}

// The room for a program's private data in each message of a handshake, after rdma_cm's own header.
const (
	ConnectData = 56
	AcceptData  = 196
	RejectData  = 148
	LookupData  = 180
	AnswerData  = 136
)
