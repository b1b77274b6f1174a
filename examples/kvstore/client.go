package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"strings"

	"github.com/goverbs/goverbs/rdmacm"
	"github.com/goverbs/goverbs/uverbs"
)

// The store is a counter of the log's bytes, a hash table and the log. A slot
// of the table holds the offset and the length of a record, "KEY\0VALUE".
// Records never change, so a reader needs no lock; nor are they ever freed.
const (
	wordSize  = 8
	slots     = 4096
	logStart  = wordSize * (1 + slots)
	storeSize = 4 << 20
	maxRecord = 4096
)

type client struct {
	conn  *rdmacm.Conn
	dev   *uverbs.Device
	cq    *uverbs.CQ
	qp    *uverbs.QP
	buf   *uverbs.MR
	store uverbs.Remote
}

func dial(ctx context.Context, host uverbs.Host, address string) (c *client, err error) {
	c = new(client)
	if c.conn, err = rdmacm.Resolve(ctx, address, rdmacm.Config{Host: host}); err != nil {
		return nil, err
	}
	if c.dev, err = host.Open(c.conn.Route().Device); err != nil {
		return nil, errors.Join(err, c.conn.Close())
	}
	if err := c.connect(ctx); err != nil {
		return nil, errors.Join(err, c.close())
	}
	return c, nil
}

func (c *client) connect(ctx context.Context) error {
	pd, err := c.dev.AllocPD()
	if err != nil {
		return err
	}
	if c.buf, err = pd.Alloc(maxRecord, uverbs.AccessLocalWrite); err != nil {
		return err
	}
	if c.cq, err = c.dev.CreateCQ(uverbs.CQConfig{}); err != nil {
		return err
	}
	if c.qp, err = pd.CreateQP(uverbs.QPConfig{SendCQ: c.cq, Port: c.conn.Route().Port}); err != nil {
		return err
	}
	if err := c.conn.Connect(ctx, c.qp, rdmacm.Params{}); err != nil {
		return err
	}
	return c.store.UnmarshalBinary(c.conn.PrivateData()[:uverbs.RemoteSize])
}

func (c *client) close() error { return errors.Join(c.conn.Close(), c.dev.Close()) }

// do runs one request and returns the first word of the buffer.
func (c *client) do(ctx context.Context, request func(uverbs.Batch)) (uint64, error) {
	b := c.qp.Begin()
	request(b)
	if err := b.Commit(); err != nil {
		return 0, err
	}
	_, err := c.cq.Next(ctx)
	return binary.NativeEndian.Uint64(c.buf.Bytes()), err
}

// An entry is the slot of a key. Its word is zero if the key is absent.
type entry struct {
	slot  uverbs.Remote
	word  uint64
	value string
}

func (c *client) find(ctx context.Context, key string) (e entry, err error) {
	for probe := range uint32(slots) {
		e.slot = c.store.Section(wordSize*int(1+(crc32.ChecksumIEEE([]byte(key))+probe)%slots), wordSize)
		e.word, err = c.do(ctx, func(b uverbs.Batch) { b.Read(0, e.slot, 0, c.buf.Section(0, wordSize)) })
		if err != nil || e.word == 0 {
			return e, err
		}
		// These numbers come from other clients. If they are wild, the post fails.
		offset, length := int(e.word>>32), int(uint32(e.word))
		record := c.buf.Section(0, length)
		if _, err := c.do(ctx, func(b uverbs.Batch) {
			b.Read(0, c.store.Section(offset, length), 0,
				record)
		}); err != nil {
			return e, err
		}
		if value, ok := strings.CutPrefix(string(record.Bytes()), key+"\x00"); ok {
			e.value = value
			return e, nil
		}
	}
	return e, errors.New("the table is full")
}

// update appends a new record and swings the slot to it, unless another client
// was faster: then it starts again.
func (c *client) update(ctx context.Context, key string, change func(old string) string) error {
	for {
		e, err := c.find(ctx, key)
		if err != nil {
			return err
		}
		word, err := c.append(ctx, key+"\x00"+change(e.value))
		if err != nil {
			return err
		}
		was, err := c.do(ctx, func(b uverbs.Batch) {
			b.CompareSwap(0, e.slot, e.word, word, 0, c.buf.Section(0, wordSize))
		})
		if err != nil || was == e.word {
			return err
		}
	}
}

func (c *client) append(ctx context.Context, record string) (word uint64, err error) {
	if len(record) > maxRecord { // before it uses up room in the log
		return 0, fmt.Errorf("key and value have more than %d bytes", maxRecord-1)
	}
	size := uint64(len(record))
	used, err := c.do(ctx, func(b uverbs.Batch) { b.FetchAdd(0, c.store, size, 0, c.buf.Section(0, wordSize)) })
	if err != nil {
		return 0, err
	}
	copy(c.buf.Bytes(), record)
	place := c.store.Section(int(logStart+used), len(record))
	_, err = c.do(ctx, func(b uverbs.Batch) { b.Write(0, place, 0, c.buf.Section(0, len(record))) })
	return (logStart+used)<<32 | size, err
}
