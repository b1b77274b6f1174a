package connectx

// Limits that the device announces and enforces.
const (
	logMaxQP        = 14
	logMaxCQ        = 16
	logMaxPD        = 16
	logMaxKey       = 20
	logMaxQueueSize = 15
	logMaxCQSize    = 22
	logMaxMessage   = 30
	logMaxReads     = 4
	logMaxLSO       = 18
	logRegisterSize = 9 // a BlueFlame register, both halves
	maxSendWQE      = 1024
	maxReceiveWQE   = 512
	maxGIDs         = 32
	minUDPPort      = 0xc000
)

// Capability pages.
const (
	capsGeneral      = 0x0
	capsOffloads     = 0x1
	capsAtomic       = 0x3
	capsRoCE         = 0x4
	capsFlowTable    = 0x7
	capsDeviceMemory = 0xf
)

func (d *Device) queryCapabilities(in, out record) status {
	out.from(cmdContext).set(d.capabilities(in.get(cmdModifier) >> 1))
	return statusOK
}

// capabilities returns one page. Each comment is the field's name in the kernel.
func (d *Device) capabilities(page uint32) fields {
	switch page {
	case capsGeneral:
		return d.generalCapabilities()
	case capsAtomic:
		return fields{
			{0x40, 2}:  1, // atomic_req_8B_endianness_mode: the host's
			{0x46, 1}:  1, // supported_atomic_req_8B_endianness_mode_1
			{0x90, 16}: 3, // atomic_operations: compare and swap, fetch and add
			{0xb0, 16}: 8, // atomic_size_qp
			{0xd0, 16}: 8, // atomic_size_dc
		}
	case capsDeviceMemory:
		return fields{
			{0x00, 1}:  1,          // memic
			{0x38, 8}:  6,          // log_max_memic_addr_alignment
			{0x40, 64}: memicStart, // memic_bar_start_addr
			{0x80, 32}: memicSize,  // memic_bar_size
			{0xa0, 32}: memicSize,  // max_memic_size
		}
	case capsOffloads:
		return fields{
			{0x00, 1}: 1,                            // csum_cap
			{0x01, 1}: 1,                            // vlan_cap
			{0x08, 1}: 1,                            // self_lb_en_modifiable
			{0x0b, 5}: logMaxLSO,                    // max_lso_cap
			{0x12, 2}: 2 * bit(!d.options.InlineL2), // wqe_inline_mode: L2, or not required
			{0x14, 4}: 8,                            // rss_ind_tbl_cap
		}
	case capsRoCE:
		return fields{
			{0x04, 1}:  1,                     // sw_r_roce_src_udp_port
			{0x8c, 4}:  6,                     // l3_type: IPv4 and IPv6
			{0x98, 8}:  1<<roceV1 | 1<<roceV2, // roce_version
			{0xc0, 16}: 0xffff,                // r_roce_max_src_udp_port
			{0xd0, 16}: minUDPPort,            // r_roce_min_src_udp_port
			{0xf0, 16}: maxGIDs,               // roce_address_table_size
		}
	case capsFlowTable: // flow_table_properties_nic_receive
		return fields{
			{0x200, 1}: 1,   // ft_support
			{0x203, 4}: 0xf, // flow_modify_en, modify_root, identified_miss_table_mode, flow_table_modify
			{0x222, 6}: 18,  // log_max_ft_size
			{0x238, 8}: 255, // max_ft_level
		}
	}
	return nil
}

func (d *Device) generalCapabilities() fields {
	o := d.options
	ethernet := bit(o.Ethernet)
	return fields{
		{0x080, 8}:  logMaxQueueSize,              // log_max_srq_sz
		{0x088, 8}:  logMaxQueueSize,              // log_max_qp_sz
		{0x09b, 5}:  logMaxQP,                     // log_max_qp
		{0x0ab, 5}:  logMaxQP,                     // log_max_srq
		{0x0c8, 8}:  logMaxCQSize,                 // log_max_cq_sz
		{0x0db, 5}:  logMaxCQ,                     // log_max_cq
		{0x0e0, 8}:  logMaxCQSize,                 // log_max_eq_sz
		{0x0e8, 1}:  1,                            // relaxed_ordering_write
		{0x0ea, 6}:  logMaxKey,                    // log_max_mkey
		{0x0fc, 4}:  4,                            // log_max_eq
		{0x118, 1}:  1,                            // umr_extended_translation_offset
		{0x11a, 6}:  16,                           // log_max_klm_list_size
		{0x12a, 6}:  logMaxReads,                  // log_max_ra_req_dc
		{0x13a, 6}:  logMaxReads,                  // log_max_ra_res_dc
		{0x14a, 6}:  logMaxReads,                  // log_max_ra_req_qp
		{0x15a, 6}:  logMaxReads,                  // log_max_ra_res_qp
		{0x181, 1}:  1,                            // vport_counters
		{0x184, 1}:  1,                            // modify_rq_counter_set_id
		{0x186, 10}: 0xff,                         // max_qp_cnt
		{0x1a2, 1}:  1 - ethernet,                 // ib_virt, which needs no subnet manager
		{0x1a6, 1}:  ethernet,                     // nic_flow_table
		{0x1a8, 1}:  1,                            // device_memory
		{0x1ab, 5}:  16,                           // local_ca_ack_delay
		{0x1b6, 2}:  ethernet,                     // port_type
		{0x1b8, 8}:  1 + bit(o.TwoPorts),          // num_ports
		{0x1c3, 5}:  logMaxMessage,                // log_max_msg
		{0x1fc, 4}:  bit(!o.CQEVersion0),          // cqe_version
		{0x207, 1}:  bit(o.RelaxedOnly),           // umr_modify_entity_size_disabled, so that each region is a CREATE_MKEY
		{0x215, 1}:  1,                            // sctr_data_cqe
		{0x21a, 1}:  1,                            // dct
		{0x21c, 1}:  ethernet,                     // eth_net_offloads
		{0x21d, 1}:  bit(o.Ethernet && !o.NoRoCE), // roce
		{0x21e, 1}:  1,                            // atomic
		{0x220, 3}:  7,                            // cq_oi, cq_resize, cq_moderation
		{0x227, 1}:  1,                            // pg: dma-buf needs on-demand paging, though no transport offers it
		{0x228, 1}:  1,                            // block_lb_mc
		{0x231, 1}:  1,                            // imaicl: memory windows
		{0x23c, 4}:  0xf,                          // xrc, ud, uc, rc
		{0x258, 8}:  pageShift,                    // log_pg_sz
		{0x260, 1}:  bit(!o.NoBlueFlame),          // bf
		{0x26b, 5}:  logRegisterSize,              // log_bf_reg_size
		{0x290, 16}: maxSendWQE,                   // max_wqe_sz_sq
		{0x2b0, 16}: maxReceiveWQE,                // max_wqe_sz_rq
		{0x2d0, 16}: maxSendWQE,                   // max_wqe_sz_sq_dc
		{0x2e7, 25}: maxGroupMembers,              // max_qp_mcg
		{0x318, 8}:  10,                           // log_max_mcg
		{0x323, 5}:  logMaxPD * ethernet,          // log_max_transport_domain
		{0x32b, 5}:  logMaxPD,                     // log_max_pd
		{0x33b, 5}:  logMaxPD,                     // log_max_xrcd
		{0x36b, 5}:  logMaxQP,                     // log_max_sq, without which the write-combining test is skipped
		{0x393, 5}:  8,                            // log_max_rqt_size
		{0x3db, 5}:  logMaxQueueSize,              // log_max_wq_sz
		{0x3eb, 5}:  4,                            // log_max_vlan_list
		{0x3f3, 5}:  8,                            // log_max_current_mc_list
		{0x3fb, 5}:  4,                            // log_max_current_uc_list
		{0x4e0, 32}: clockKHz,                     // device_frequency_khz
	}
}
