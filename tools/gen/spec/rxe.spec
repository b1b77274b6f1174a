# Soft-RoCE's driver payloads and rings.
include rdma/rdma_user_rxe.h

enum RXE_NETWORK_TYPE_IPV4
struct mminfo RxeMmapInfo
union rxe_gid
struct rxe_global_route
struct rxe_av
struct rxe_send_wr
struct rxe_sge
struct rxe_dma_info
struct rxe_send_wqe
struct rxe_recv_wqe
struct rxe_create_ah_resp
struct rxe_create_cq_resp
struct rxe_resize_cq_resp
struct rxe_create_qp_resp
struct rxe_create_srq_resp
struct rxe_modify_srq_cmd
struct rxe_queue_buf
