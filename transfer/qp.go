package transfer

import (
	"errors"
	"math/rand/v2"
	"time"

	"github.com/goverbs/goverbs/rdmacm"
	"github.com/goverbs/goverbs/transfer/internal/wire"
	"github.com/goverbs/goverbs/uverbs"
)

// A queuePair is one end of a lane.
type queuePair struct {
	rail     *rail
	qp       *uverbs.QP
	endpoint uverbs.Endpoint
	dest     uverbs.Dest // on SRD

	// These are for iWARP.
	conn          *rdmacm.Conn
	stopListening func() // of a target; it returns once conn no longer changes
}

func (r *rail) newQP(depth int, access uverbs.Access) (*queuePair, error) {
	cfg := uverbs.QPConfig{
		SendCQ: r.cq, Port: r.port, SendDepth: depth * r.stride, MaxSendSGE: 1, NoInline: true, NoRecv: true,
		Access: uverbs.Set(access),
	}
	if r.Fabric == wire.EFA {
		// QP numbers come back soon, and SRD has no connection. The Q_Key keeps a closed lane's packets from the next.
		cfg.Type, cfg.QKey = uverbs.SRD, uverbs.Set(uint32(rand.Int32()))
	}
	qp, err := r.pd.CreateQP(cfg)
	if err != nil {
		return nil, err
	}
	q := &queuePair{rail: r, qp: qp}
	if r.Fabric == wire.IWARP {
		return q, nil
	}
	if q.endpoint, err = qp.Endpoint(); err != nil {
		return nil, errors.Join(err, qp.Close())
	}
	return q, nil
}

// marshal returns nothing on iWARP.
func (q *queuePair) marshal() []byte {
	if q.rail.Fabric == wire.IWARP {
		return nil
	}
	data, _ := q.endpoint.MarshalBinary() // It came from a QP.
	return data
}

// connect joins the QP to the endpoint that a peer has sent.
func (q *queuePair) connect(data []byte, timeout time.Duration) (err error) {
	var peer uverbs.Endpoint
	if err := peer.UnmarshalBinary(data); err != nil {
		return err
	}
	if q.rail.Fabric != wire.EFA {
		const retries = 6 // rxe takes 7 for ever.
		return q.qp.Connect(peer,
			uverbs.ConnectOptions{AckTimeout: uverbs.Set(timeout / (retries + 2)), Retries: uverbs.Set(retries)})
	}
	ah, err := q.rail.pd.CreateAH(peer.Path()) // The target needs one too.
	if err != nil {
		return err
	}
	q.dest = peer.Dest(ah)
	return q.qp.Activate()
}

// close returns once the QP can touch no memory. It takes nil.
func (q *queuePair) close() {
	if q == nil {
		return
	}
	q.hangUp()
	if q.qp.Close() != nil {
		q.rail.dev.MarkLost()
		_ = q.rail.dev.Close() // That is the only other way to stop it.
	}
	if q.dest.AH != nil {
		_ = q.dest.AH.Close() // At worst it stays until the device is closed.
	}
}
