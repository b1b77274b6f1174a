# What EFA devices report beyond the names in efaio.spec. That kernel series moves on, so list
# single constants only: whole enums and structs would change with it.
newest
excerpt drivers/infiniband/hw/efa/efa_io_defs.h

prefix efa_io_ EFA

const EFA_IO_COMP_STATUS_LOCAL_ERROR_UNSUPPORTED_OP
const EFA_IO_COMP_STATUS_REMOTE_ERROR_UNKNOWN_PEER
const EFA_IO_COMP_STATUS_LOCAL_ERROR_UNREACH_REMOTE
const EFA_IO_COMP_STATUS_REMOTE_ERROR_FEATURE_MISMATCH
const EFA_IO_CDESC_COMMON_UNSOLICITED_MASK
