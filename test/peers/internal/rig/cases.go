package rig

import (
	"fmt"

	"github.com/goverbs/goverbs/test/peers/internal/verbs"
)

// An Operation is what a case times.
type Operation string

// The operations. Each request is signalled and has one buffer, unless the name says otherwise.
const (
	Write       Operation = "write"
	WriteImm    Operation = "writeimm"
	WriteInline Operation = "writeinline" // of 8 bytes
	Unsignalled Operation = "unsignalled" // writes, of which each QP signals every sixteenth
	Read        Operation = "read"
	Atomic      Operation = "atomic" // fetch and add
	Send        Operation = "send"
	SendImm     Operation = "sendimm"
	Inline8     Operation = "inline8" // a send of so many bytes
	Inline32    Operation = "inline32"
	Inline64    Operation = "inline64"
	TwoBuffers  Operation = "twobuffers" // a send
	UDSend      Operation = "udsend"
	Recv        Operation = "recv"
	SRQRecv     Operation = "srqrecv"
	PollSend    Operation = "pollsend"
	PollRecv    Operation = "pollrecv"
	PollSRQ     Operation = "pollsrq"
)

// Operations lists them all.
var Operations = []Operation{
	Write, WriteImm, WriteInline, Unsignalled, Read, Atomic, Send, SendImm, Inline8, Inline32, Inline64, TwoBuffers,
	UDSend, Recv, SRQRecv, PollSend, PollRecv, PollSRQ,
}

// A shape describes the requests of an operation.
type shape struct {
	opcode verbs.Opcode
	inline int // bytes

	twoBuffers  bool
	unsignalled bool
	datagram    bool // on a UD QP
	receive     bool // a receive, so the opcode does not apply
	shared      bool // on an SRQ
	polled      bool // polling is timed, and posting is not

	// post is the loop that posts them with uverbs.
	post func(*ours, int) error
}

var shapes = map[Operation]shape{
	Write:       {opcode: verbs.Write, post: (*ours).writes},
	WriteImm:    {opcode: verbs.WriteImm, post: (*ours).writesWithImm},
	WriteInline: {opcode: verbs.Write, inline: 8, post: (*ours).inlineWrites},
	Unsignalled: {opcode: verbs.Write, unsignalled: true, post: (*ours).unsignalledWrites},
	Read:        {opcode: verbs.Read, post: (*ours).reads},
	Atomic:      {opcode: verbs.FetchAdd, post: (*ours).fetchAdds},
	Send:        {opcode: verbs.Send, post: (*ours).sends},
	SendImm:     {opcode: verbs.SendImm, post: (*ours).sendsWithImm},
	Inline8:     {opcode: verbs.Send, inline: 8, post: (*ours).inlineSends},
	Inline32:    {opcode: verbs.Send, inline: 32, post: (*ours).inlineSends},
	Inline64:    {opcode: verbs.Send, inline: 64, post: (*ours).inlineSends},
	TwoBuffers:  {opcode: verbs.Send, twoBuffers: true, post: (*ours).gatheredSends},
	UDSend:      {opcode: verbs.Send, datagram: true, post: (*ours).sends},
	Recv:        {receive: true, post: (*ours).receives},
	SRQRecv:     {receive: true, shared: true, post: (*ours).sharedReceives},
	PollSend:    {opcode: verbs.Send, polled: true, post: (*ours).sends},
	PollRecv:    {receive: true, polled: true, post: (*ours).receives},
	PollSRQ:     {receive: true, shared: true, polled: true, post: (*ours).sharedReceives},
}

// A Case is one benchmark. Batch and QPs are powers of two.
type Case struct {
	Operation Operation

	// Batch is the number of requests to a doorbell, or of completions to a poll. It is at most 16.
	Batch int

	// QPs share one CQ, and take a batch each in turn. There are at most 64.
	QPs int
}

func (c Case) String() string { return fmt.Sprintf("%s/batch=%d/qps=%d", c.Operation, c.Batch, c.QPs) }

func (c Case) shape() shape { return shapes[c.Operation] }

// signalEvery is the length of an unsignalled run, with the request that ends it.
const signalEvery = 16

// Requests is the size of a sample. It gives each QP a whole batch and a whole unsignalled run.
func (c Case) Requests() int { return max(256, signalEvery*c.QPs) }

// Depth is that of each QP's queues: uverbs' default, unless a sample needs more.
func (c Case) Depth() int { return max(64, c.Requests()/c.QPs) }

// PostBatch is the number of requests that a QP takes in its turn. When polling is timed,
// neighbouring completions belong to different QPs.
func (c Case) PostBatch() int {
	if c.shape().polled {
		return 1
	}
	return c.Batch
}

// signalMask has the bits that are set in the number of every signalled request. They are the low
// bits of the request's place in its own QP's queue, between which lie the bits of the QP's index.
func (c Case) signalMask() int {
	if !c.shape().unsignalled {
		return 0
	}
	return (c.Batch - 1) | (signalEvery/c.Batch-1)*c.Batch*c.QPs
}

// expected returns how many completions n requests have, and the sum that polling them must give:
// that of their ids and of the lengths that were received.
func (c Case) expected(n int) (completions, sum int) {
	mask := c.signalMask()
	for i := range n {
		if i&mask == mask {
			completions++
			sum += i
		}
	}
	if c.shape().receive {
		sum += n * ReceivedLength
	}
	return completions, sum
}
