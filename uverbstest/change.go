package uverbstest

import "github.com/goverbs/goverbs/uverbs"

// PortDown takes a port down, as by pulling its cable. Its traffic is lost, and [uverbs.EventPortDown] is raised.
func (f *Fabric) PortDown(addr string) {
	f.tb.Helper()
	f.port("take port down", addr).SetUp(false)
}

// PortUp undoes PortDown, and raises [uverbs.EventPortActive].
func (f *Fabric) PortUp(addr string) {
	f.tb.Helper()
	f.port("bring port up", addr).SetUp(true)
}

// SetMTU changes a port's MTU. Larger packets are lost from now on, as are those of QPs that were connected with more.
func (f *Fabric) SetMTU(addr string, mtu int) {
	f.tb.Helper()
	f.check("set MTU", f.port("set MTU", addr).SetMTU(mtu))
}

// SetPKeys replaces a port's partition table, and raises [uverbs.EventPKeyChange].
func (f *Fabric) SetPKeys(addr string, keys ...uverbs.PKey) {
	f.tb.Helper()
	f.port("set P_Keys", addr).SetPKeys(rawKeys(keys))
}

// AddAddr gives a port a further IP address. On Ethernet that adds GIDs, and raises [uverbs.EventGIDChange].
func (f *Fabric) AddAddr(addr, further string) {
	f.tb.Helper()
	const op = "add address"
	f.check(op, f.port(op, addr).AddAddr(f.addr(op, further)))
}

// RemoveAddr takes an IP address from its port. Traffic from and to it is lost, and the other GIDs keep their indices.
// Until another port gets the address, it still names this one in the fabric's methods.
func (f *Fabric) RemoveAddr(addr string) {
	f.tb.Helper()
	const op = "remove address"
	f.check(op, f.port(op, addr).RemoveAddr(f.addr(op, addr)))
}

// LoseDevice removes a device from its host, as a fatal error or an unplugging would. Whoever has it open gets
// [uverbs.ErrDeviceLost], and its peers get no answer.
func (f *Fabric) LoseDevice(addr string) {
	f.tb.Helper()
	f.port("lose device", addr).Device().Lose()
}

// RestoreDevice lets a lost device be opened anew. What was opened before stays lost.
func (f *Fabric) RestoreDevice(addr string) {
	f.tb.Helper()
	f.port("restore device", addr).Device().Restore()
}

// Restart reboots a host in no time. All that was open on it is lost, without a word to any peer. Its devices can be
// opened again at once, and hand out the same QP numbers and keys as after their first start.
func (f *Fabric) Restart(host uverbs.Host) {
	f.tb.Helper()
	f.host("restart", host).Restart()
}

// SetMemlock limits how many bytes a host can register, as RLIMIT_MEMLOCK does. Whole pages count, and queues do not.
// A negative limit is none, as at first.
func (f *Fabric) SetMemlock(host uverbs.Host, bytes int) {
	f.tb.Helper()
	f.host("set memlock limit", host).SetMemlock(bytes)
}
