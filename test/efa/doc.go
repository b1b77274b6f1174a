// Package efa tests providers/efa through the real kernel driver, on the software EFA.
//
//	go test -tags integration -exec "verbsvm -device efa" ./test/efa
//
// The tests follow the device's features, so they also run on a model of the first generation:
//
//	verbsvm -device efa,read=off,write=off,events=off,sub-cqs=1,max-batch=0
//
// The model judges every descriptor and doorbell, and fails the run if one breaks its rules.
package efa
