package driver

// A Path is the way to a peer's port.
type Path struct {
	Port       uint8
	LID        uint16
	SL         uint8
	PathBits   uint8
	StaticRate uint8

	// The rest counts only on a global path.
	Global       bool
	GID          [16]byte
	SourceIndex  uint8
	SourceType   GIDType // of the entry at SourceIndex
	FlowLabel    uint32
	HopLimit     uint8
	TrafficClass uint8
}

// An AH is an address handle. It comes back to its provider in a [Dest].
type AH interface {
	Object

	// Sent reports whether a successful receive came from the handle's peer. It
	// is false on a device whose completions do not tell.
	Sent(Completion) bool
}

// A Group is a multicast group.
type Group struct {
	GID [16]byte
	LID uint16
}
