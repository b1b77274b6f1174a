// Package efa tests providers/efa through the real kernel driver, on the software EFA.
//
//	go test -tags integration -exec "verbsvm -device efa" ./test/efa
//
// With -first-generation they expect a device without RDMA and completion events:
//
//	verbsvm -device efa,read=off,write=off,events=off,sub-cqs=1,max-batch=0
//
// The model judges every descriptor and doorbell, and fails the run if one breaks its rules.
package efa
