# Soft-iWARP's driver payloads and rings.
include rdma/siw-abi.h

const SIW_MAX_SGE
enum siw_opcode
enum siw_wqe_flags
enum siw_notify_flags
enum siw_wc_status
struct siw_uresp_alloc_ctx
struct siw_uresp_create_cq
struct siw_uresp_create_qp
struct siw_uresp_create_srq
struct siw_ureq_reg_mr
struct siw_uresp_reg_mr
struct siw_sge
struct siw_sqe
struct siw_rqe SiwRQE
struct siw_cqe
struct siw_cq_ctrl
