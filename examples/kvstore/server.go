package main

import (
	"context"
	"fmt"
	"log"

	"github.com/goverbs/goverbs/rdmacm"
	"github.com/goverbs/goverbs/uverbs"
)

// A store is the memory that clients work on.
type store struct {
	pd     *uverbs.PD
	cq     *uverbs.CQ // stays empty: the server posts nothing
	remote []byte
}

func serve(ctx context.Context, host uverbs.Host, address string) error {
	listener, err := rdmacm.Listen(ctx, address, rdmacm.Config{Host: host})
	if err != nil {
		return err
	}
	defer listener.Close()
	fmt.Println("listening on", listener.Addr())
	var s *store
	for {
		request, err := listener.Next(ctx)
		if err == nil && s == nil { // the first request tells the device; those on another are refused
			s, err = newStore(host, request.Route().Device)
		}
		if err != nil {
			return err
		}
		go func() { log.Println(request.Route().Remote, s.host(ctx, request)) }()
	}
}

func newStore(host uverbs.Host, device string) (*store, error) {
	dev, err := host.Open(device)
	if err != nil {
		return nil, err
	}
	s := new(store)
	if s.pd, err = dev.AllocPD(); err != nil {
		return nil, err
	}
	if s.cq, err = dev.CreateCQ(uverbs.CQConfig{}); err != nil {
		return nil, err
	}
	memory, err := s.pd.Alloc(storeSize, uverbs.AccessRemoteRead|uverbs.AccessRemoteWrite|uverbs.AccessRemoteAtomic)
	if err != nil {
		return nil, err
	}
	s.remote, err = memory.Remote().MarshalBinary()
	return s, err
}

// host keeps one client's QP until it leaves.
func (s *store) host(ctx context.Context, request *rdmacm.Request) error {
	defer request.Close()
	qp, err := s.pd.CreateQP(uverbs.QPConfig{SendCQ: s.cq, Port: request.Route().Port})
	if err != nil {
		return err
	}
	defer qp.Close()
	conn, err := request.Accept(ctx, qp, rdmacm.Params{PrivateData: s.remote})
	if err != nil {
		return err
	}
	defer conn.Close()
	<-conn.Done()
	return conn.Err()
}
