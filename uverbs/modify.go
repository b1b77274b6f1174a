package uverbs

import (
	"context"
	"errors"
	"log/slog"
	"syscall"
	"time"

	"github.com/goverbs/goverbs/internal/driver"
)

// Modify changes the QP's state, its attributes or both. An attribute that the transition needs and lacks, or
// does not take, is named in the error. It replaces ibv_modify_qp.
//
// A move to [StateReset] discards requests and completions as [QP.Close] does,
// and waits for a batch that is open.
func (qp *QP) Modify(attr QPAttr) error {
	return qp.change("modify", attr.State == Set(StateReset), func() error { return qp.modify(&attr) })
}

// Reset discards the QP's requests, completions and connection as [QP.Close]
// does, and leaves it as it was new, with a new [Endpoint]. On iWARP a QP serves one
// connection, and this fails with [ErrNotSupported].
func (qp *QP) Reset() error {
	return qp.change("reset", true, func() error {
		if err := qp.modify(&QPAttr{State: Set(StateReset)}); err != nil {
			return err
		}
		c := &qp.config
		port, err := qp.object.dev.knownPort(c.Port)
		if err != nil {
			return err
		}
		index, _, err := qp.object.dev.choosePKey(port, c.PKey, 0) // The partition table may have changed.
		if err != nil {
			return err
		}
		return qp.initialize(index)
	})
}

// change runs f as the only change of the QP's state. For a reset it first
// waits for the send queue, outside the QP's lifetime, so that Close can end
// both an open batch and the wait for it.
func (qp *QP) change(op string, resets bool, f func() error) error {
	if resets {
		t := qp.sender.lock.Lock()
		if t == 0 {
			return failure(op, qp, errIsClosed) // Even if that Close fails, a batch may still be writing.
		}
		defer qp.sender.unlock(t)
	}
	return qp.object.do(op, func() error {
		qp.mu.Lock()
		defer qp.mu.Unlock()
		return f()
	})
}

func (qp *QP) initialize(pkeyIndex int) error {
	c := &qp.config
	return qp.advance(&QPAttr{State: Set(StateInit), Port: Set(c.Port), PKeyIndex: Set(pkeyIndex), QKey: c.QKey,
		Access: c.Access}, 0)
}

// modify makes one transition, from whatever state the QP is in.
func (qp *QP) modify(attr *QPAttr) error {
	k, err := qp.object.dev.encode(attr)
	if err != nil {
		return err
	}
	from := qp.knownState()
	if to, ok := attr.State.Get(); from >= StateRTR && (!ok || to != StateReset && to != StateError) {
		from = qp.currentState()
	}
	qp.announced = Optional[Port]{} // The MTU is checked against the port as it is now.
	return qp.move(from, attr, k)
}

// advance takes the next step toward RTS. Of attr it uses what the step needs, and what it allows of those in asked.
func (qp *QP) advance(attr *QPAttr, asked driver.QPMask) error {
	k, err := qp.object.dev.encode(attr)
	if err != nil {
		return err
	}
	from := qp.knownState()
	step, _ := qp.steps().between(from, attr.State.value)
	k.Mask &= step.needs | step.allows&(asked|driver.MaskPath)
	return qp.move(from, attr, k)
}

func (qp *QP) move(from QPState, attr *QPAttr, k driver.QPAttr) error {
	to := attr.State.Or(from)
	if err := qp.steps().check(qp.config.Type, from, to, k.Mask); err != nil {
		return err
	}
	k.State, k.Mask = driver.QPState(to), k.Mask|driver.MaskState
	source, err := qp.encodeRoute(attr, &k)
	if err != nil {
		return err
	}
	if to == StateError {
		qp.blame(byProgram, errModified) // This comes first, so that whoever the flush wakes finds it.
	}
	if err := qp.transition(&k); err != nil {
		if from == StateSQD && errors.Is(err, syscall.EINVAL) {
			return explainf(ErrState, err,
				"the send queue may still be draining; pause it with NotifyDrained, and wait for EventQPSendDrained")
		}
		if errors.Is(err, syscall.ENOTCONN) {
			return errOnlyByCM
		}
		return explainModify(err, attr, source)
	}
	qp.record(&k, source)
	qp.object.dev.log(slog.LevelInfo, "QP changed state", slog.Any("qp", qp),
		slog.String("from", from.String()), slog.String("to", to.String()))
	return nil
}

// currentState asks the kernel, since a failure moves a QP without notice.
func (qp *QP) currentState() QPState {
	if k, err := qp.handle.Query(driver.MaskState); err == nil {
		qp.observe(QPState(k.State))
	}
	return qp.knownState()
}

// observe takes note of a state that the kernel has reported. The provider hears
// of a failure as a move to ERR, so that it flushes what is posted from now on.
func (qp *QP) observe(state QPState) {
	if state == StateError {
		qp.blame(byInference, errUnexplained)
	}
	if state == StateError && qp.knownState() != StateError && qp.config.RecvDepth > 0 {
		// The state is ERR whether or not this works.
		_ = qp.transition(&driver.QPAttr{Mask: driver.MaskState, State: driver.StateError})
	}
	qp.setState(state)
}

// encodeRoute adds the path and the MTU.
func (qp *QP) encodeRoute(attr *QPAttr, k *driver.QPAttr) (source GID, err error) {
	d, number := qp.object.dev, attr.Port.Or(qp.port)
	if k.Mask&driver.MaskMTU != 0 {
		port, err := qp.portState(number)
		if err != nil {
			return source, err
		}
		if k.MTU, err = encodeMTU(attr.MTU.value, port); err != nil {
			return source, err
		}
	}
	if k.Mask&driver.MaskPath == 0 {
		return source, nil
	}
	path := attr.Path.value
	if path.Port != 0 && path.Port != number {
		return source, faultf(ErrInvalid, "the path leaves from port %d, and the QP is on port %d", path.Port, number)
	}
	if d.attr.IWARP { // The path only names the peer.
		k.Path = driver.Path{Global: path.GID.IsValid(), GID: path.GID.As16()}
		return source, nil
	}
	path.Port = number
	k.Path, source, err = d.resolve(path, qp.ownSource())
	return source, err
}

// portState returns the port as the peer was told of it, or else as it is.
func (qp *QP) portState(number int) (Port, error) {
	if port, ok := qp.announced.Get(); ok && port.Number == number {
		return port, nil
	}
	return qp.object.dev.knownPort(number)
}

// ownSource returns what the config, or an Endpoint that was handed out, has settled of the QP's own address.
func (qp *QP) ownSource() sourceWish {
	wish := qp.wish
	if source, ok := qp.source.Get(); ok {
		wish = sourceWish{addr: source.Addr, kind: Set(source.Type)}
		if source.Index == qp.wish.index.Or(-1) {
			wish.index = qp.wish.index
		}
	}
	wish.port = qp.port
	return wish
}

// transition sends a checked change, under the locks that the provider needs.
func (qp *QP) transition(k *driver.QPAttr) error {
	toRTR := k.MovesTo(driver.StateRTR)
	if k.MovesTo(driver.StateReset) || k.MovesTo(driver.StateError) || toRTR && qp.config.Type == RawPacket {
		if t := qp.receiver.lock.Lock(); t != 0 {
			defer qp.receiver.lock.Unlock(t)
		}
	}
	if err := qp.handle.Modify(k); err != nil {
		return err
	}
	if toRTR && qp.config.Type == DCTarget { // It has just got its number.
		qp.attach()
	}
	if k.MovesTo(driver.StateReset) {
		defer qp.lockCQs()()
		qp.discardCompletions()
		qp.handle.Reset()
		qp.receiver.failures.Store(0)
		qp.sender.full, qp.sender.noSignal, qp.receiver.full = nil, nil, nil // They name the peer.
		qp.setState(StateReset)
	}
	return nil
}

func explainModify(err error, attr *QPAttr, source GID) error {
	const controlledQKey = 1 << 31
	if errors.Is(err, syscall.EPERM) && attr.QKey.value&controlledQKey != 0 {
		return explainf(err, err, "a Q_Key with its top bit set, as %#x, needs CAP_NET_RAW", attr.QKey.value)
	}
	return explainPath(err, source, attr.Path.value.GID)
}

// record remembers what Endpoint and the data path need of a change.
func (qp *QP) record(k *driver.QPAttr, source GID) {
	qp.health.note(k)
	if k.MovesTo(driver.StateReset) {
		qp.psn, qp.source, qp.announced = randomPSN(), Optional[GID]{}, Optional[Port]{}
		qp.noReads.Store(false)
		qp.lastReceive.Store(false)
	}
	if source.Addr.IsValid() {
		qp.source = Set(source)
	}
	qp.port = field(k, driver.MaskPort, int(k.Port)).Or(qp.port)
	qp.psn = field(k, driver.MaskSendPSN, k.SendPSN).Or(qp.psn)
	qp.qkey = field(k, driver.MaskQKey, k.QKey).Or(qp.qkey)
	if k.Mask&driver.MaskMaxReads != 0 {
		qp.noReads.Store(k.MaxReads == 0)
	}
	qp.setState(QPState(k.State))
}

// Query reads the state from the device, and the attributes that the QP's type has been given on its way there.
// It replaces ibv_query_qp.
func (qp *QP) Query() (attr QPAttr, err error) {
	err = qp.change("query", false, func() error {
		steps, state := qp.steps(), qp.knownState()
		mask := driver.MaskState
		for reached, step := range map[QPState]step{StateInit: steps.toInit, StateRTR: steps.toRTR,
			StateRTS: steps.toRTS} {
			if state >= reached {
				mask |= step.needs
			}
		}
		k, err := qp.handle.Query(mask)
		if err == nil {
			qp.observe(QPState(k.State))
			attr = decode(&k)
		}
		return err
	})
	return attr, err
}

// Drain moves the QP to [StateError] and waits until all its requests have
// ended, most of them with [ErrFlushed]. It returns their completions, in order
// for each queue, except for those that another goroutine polls meanwhile.
// Completions of other QPs stay in the CQs. Afterwards, close or reset the QP.
//
// When it fails, it still returns the completions that it has collected.
func (qp *QP) Drain(ctx context.Context) (cs []Completion, err error) {
	const longestPause = 10 * time.Millisecond
	err = qp.change("drain", false, func() error {
		if qp.knownState() == StateReset {
			return nil
		}
		return qp.modify(&QPAttr{State: Set(StateError)})
	})
	for pause := 20 * time.Microsecond; err == nil; pause = min(2*pause, longestPause) {
		var done bool
		if err = qp.change("drain", false, func() (err error) {
			done, err = qp.collect(&cs)
			return err
		}); done || err != nil {
			break
		}
		select {
		case <-ctx.Done():
			err = ctx.Err()
		case <-time.After(pause):
		}
	}
	return cs, err
}

// collect is one round of Drain.
func (qp *QP) collect(cs *[]Completion) (done bool, err error) {
	state := qp.knownState()
	if state != StateError && state != StateReset {
		return false, faultf(ErrState, "the QP was reset meanwhile")
	}
	if err := qp.sender.mark(); err != nil {
		return false, err
	}
	// The event follows the last completion, so it is read before the CQs.
	done = qp.config.SRQ == nil || state == StateReset || qp.lastReceive.Load() ||
		!qp.object.dev.traits.LastReceiveEvent
	defer qp.lockCQs()()
	*cs = append(*cs, qp.takeCompletions()...)
	for _, cq := range distinctCQs(qp.config.SendCQ, qp.config.RecvCQ) {
		if cq.spoiled.Load() {
			return false, faultf(ErrOverrun, "%s lost completions, so some requests will never be reported", cq)
		}
	}
	return done && qp.sender.outstanding() == 0 && qp.receiver.outstanding() == 0, nil
}
