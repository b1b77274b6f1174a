# ConnectX work queue entries, completion entries and doorbells.
include linux/if_ether.h
excerpt include/linux/mlx5/device.h
excerpt include/linux/mlx5/doorbell.h
excerpt include/linux/mlx5/cq.h
excerpt include/linux/mlx5/qp.h
excerpt drivers/infiniband/hw/mlx5/wr.h

prefix mlx5_ Mlx5
prefix cqe_ Mlx5CQE

# Doorbells.
const MLX5_BF_OFFSET
const MLX5_CQ_DOORBELL
enum MLX5_RCV_DBR
enum MLX5_CQ_DB_REQ_NOT_SOL
enum MLX5_ADAPTER_PAGE_SHIFT
const MLX5_BFREGS_PER_UAR
const MLX5_NON_FP_BFREGS_PER_UAR

# Work queue entries.
enum MLX5_OPCODE_NOP
enum MLX5_WQE_CTRL_CQ_UPDATE
enum MLX5_SEND_WQE_DS
enum MLX5_FENCE_MODE_NONE
enum MLX5_ETH_WQE_L3_INNER_CSUM
const MLX5_SEND_WQE_MAX_WQEBBS
const MLX5_SEND_WQEBB_NUM_DS
const MLX5_WQE_CTRL_DS_MASK
const MLX5_WQE_CTRL_QPN_SHIFT
const MLX5_WQE_CTRL_OPCODE_MASK
const MLX5_WQE_CTRL_WQE_INDEX_SHIFT
const MLX5_INLINE_SEG
const MLX5_EXTENDED_UD_AV
const MLX5_STAT_RATE_OFFSET
const MLX5_TERMINATE_SCATTER_LIST_LKEY
struct mlx5_wqe_ctrl_seg
struct mlx5_wqe_eth_seg
struct mlx5_wqe_xrc_seg
struct mlx5_wqe_datagram_seg
struct mlx5_wqe_raddr_seg
struct mlx5_wqe_atomic_seg
struct mlx5_wqe_data_seg
struct mlx5_wqe_inline_seg
struct mlx5_wqe_srq_next_seg
struct mlx5_wqe_eth_pad
struct mlx5_base_av
struct mlx5_av

# Memory keys, which UMR entries change.
enum MLX5_PERM_LOCAL_READ
enum MLX5_MKEY_MASK_LEN
enum MLX5_UMR_TRANSLATION_OFFSET_EN
enum MLX5_MKEY_STATUS_FREE
enum MLX5_MKEY_REMOTE_INVAL
struct mlx5_wqe_umr_ctrl_seg
struct mlx5_mkey_seg
struct mlx5_klm

# Completion entries.
enum MLX5_CQE_OWNER_MASK
enum MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR
enum MLX5_NO_INLINE_DATA
enum CQE_L2_OK
enum CQE_L4_HDR_TYPE_NONE
enum MLX5_CQE_ROCE_L3_HEADER_TYPE_GRH
struct mlx5_cqe64
struct mlx5_err_cqe
