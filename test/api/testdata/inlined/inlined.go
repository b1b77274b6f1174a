// Package inlined posts every request that has a fast path.
package inlined

import "github.com/goverbs/goverbs/uverbs"

func Post(b uverbs.Batch, to uverbs.Dest, remote uverbs.Remote, local uverbs.Local, data []byte) {
	b.To(to)
	b.Send(1, 0, local)
	b.Send(1, 0, local, local)
	b.SendImm(1, 2, 0, local)
	b.SendInvalidate(1, 2, 0, local)
	b.Write(1, remote, 0, local)
	b.WriteImm(1, remote, 2, 0, local)
	b.Read(1, remote, 0, local)
	b.SendInline(1, 0, data)
	b.SendImmInline(1, 2, 0, data)
	b.WriteInline(1, remote, 0, data)
	b.WriteImmInline(1, remote, 2, 0, data)
	b.FetchAdd(1, remote, 2, 0, local)
	b.CompareSwap(1, remote, 2, 3, 0, local)
}
