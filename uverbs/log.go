package uverbs

import (
	"context"
	"log/slog"
)

// SetLogger makes the device log its asynchronous events, the changes of its QPs' states and their failures. With nil,
// as at first, nothing is logged. The data path never logs a success.
func (d *Device) SetLogger(logger *slog.Logger) { d.logger.Store(logger) }

func (d *Device) log(level slog.Level, message string, attrs ...slog.Attr) {
	if logger := d.logger.Load(); logger != nil {
		logger.LogAttrs(context.Background(), level, message, attrs...)
	}
}

// announce logs an event and passes it on.
func (d *Device) announce(e Event) {
	level := slog.LevelInfo
	switch e.Type {
	case EventDeviceLost, EventCQOverrun, EventSRQFatal:
		level = slog.LevelError
	case EventPortDown, EventQPFatal, EventQPInvalidRequest, EventQPAccessError:
		level = slog.LevelWarn
	default:
	}
	d.log(level, "RDMA event", slog.String("event", e.String()))
	d.listeners.deliver(e)
}

// LogValue implements [slog.LogValuer], with the device, the type, the number and any peer.
func (qp *QP) LogValue() slog.Value {
	attrs := []slog.Attr{
		slog.String("device", qp.object.dev.String()),
		slog.String("type", qp.config.Type.String()),
		slog.Uint64("number", uint64(qp.Number())),
	}
	if peer := qp.health.knownPeer(); peer != (Peer{}) {
		attrs = append(attrs, slog.String("peer", peer.String()))
	}
	return slog.GroupValue(attrs...)
}

// LogValue implements [slog.LogValuer].
func (d *Device) LogValue() slog.Value { return slog.StringValue(d.String()) }

// LogValue implements [slog.LogValuer].
func (pd *PD) LogValue() slog.Value { return slog.StringValue(pd.String()) }

// LogValue implements [slog.LogValuer].
func (mr *MR) LogValue() slog.Value { return slog.StringValue(mr.String()) }

// LogValue implements [slog.LogValuer].
func (mw *MW) LogValue() slog.Value { return slog.StringValue(mw.String()) }

// LogValue implements [slog.LogValuer].
func (cq *CQ) LogValue() slog.Value { return slog.StringValue(cq.String()) }

// LogValue implements [slog.LogValuer].
func (srq *SRQ) LogValue() slog.Value { return slog.StringValue(srq.String()) }

// LogValue implements [slog.LogValuer].
func (ah *AH) LogValue() slog.Value { return slog.StringValue(ah.String()) }

// LogValue implements [slog.LogValuer].
func (f *Flow) LogValue() slog.Value { return slog.StringValue(f.String()) }

// LogValue implements [slog.LogValuer].
func (m *DeviceMemory) LogValue() slog.Value { return slog.StringValue(m.String()) }

// LogValue implements [slog.LogValuer].
func (x *XRCDomain) LogValue() slog.Value { return slog.StringValue(x.String()) }
