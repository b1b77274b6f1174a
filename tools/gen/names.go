package main

import (
	"slices"
	"strings"
)

// spellings gives the Go form of each word of a C name that is not simply capitalised.
var spellings = func() map[string]string {
	words := strings.Fields(`
		ABI ACK AF AH AV BF BFReg BFRegs CM CQ CQE CQEs CQN CQs CRC DB DC DCI DCT DEVX DGID DLID DM DMA DMABuf DMAC DS
		ECE EFA ESP FD FW GID GIDs GRE GRH GSI GUID HCA HW IB ID IDs IO IOVA IP IPoIB IPv4 IPv6 LID LKey LLQ LMC LQPN LSO
		MAC MAD MKey MPLS MR MSS MTU MW ODP OPA PCI PD PDN PID PKey PSN QKey QP QPN QPs RC RDMA RKey RMAC RNR RoCE RQ RQN
		RQPN RSS RTR RTS RX SGE SGEs SGID SGL SL SLID SM SMI SQ SQD SQE SQN SRD SRQ SRQN TCP TIR TIRN TIS TISN TM TOS
		TSO TTL TX UAR UARs UC UD UDP UHW UID UMR VL VLAN WC WQ WQE WQEBB WQEs WR XRC XRCD XSRQ
		CQE64 CQE128 KLM MTT FCS NS MC SIDR EEC RWQ CVLAN CDesc DBR`)
	m := make(map[string]string, len(words))
	for _, w := range words {
		m[strings.ToLower(w)] = w
	}
	return m
}()

// camel turns a C identifier into an exported Go one.
func camel(name string) string {
	var b strings.Builder
	for word := range strings.FieldsFuncSeq(strings.ToLower(name), func(r rune) bool { return r == '_' }) {
		if spelt, ok := spellings[word]; ok {
			b.WriteString(spelt)
		} else {
			b.WriteString(strings.ToUpper(word[:1]) + word[1:])
		}
	}
	return b.String()
}

type prefixRule struct{ from, to string }

// naming is a list of prefix rules, in the order of the spec.
type naming []prefixRule

func (n naming) with(from, to string) naming {
	return append(slices.Clip(n), prefixRule{strings.ToLower(from), to})
}

// goName applies the longest rule that matches, and of equally long ones the latest.
func (n naming) goName(cName string) string {
	cName = strings.ToLower(cName)
	var best prefixRule
	for _, rule := range n {
		if strings.HasPrefix(cName, rule.from) && len(rule.from) >= len(best.from) {
			best = rule
		}
	}
	return best.to + camel(cName[len(best.from):])
}
