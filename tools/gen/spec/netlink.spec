# RDMA netlink: devices, ports, links, resources and counters.
include rdma/rdma_netlink.h

prefix rdma_
prefix rdma_nl_ Netlink

const RDMA_NL_NLDEV
const RDMA_NL_GROUP_NOTIFY
expr NldevMessageBase RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, 0)
enum rdma_nldev_command
omit RDMA_NLDEV_NUM_OPS
enum rdma_nldev_attr
omit RDMA_NLDEV_ATTR_MAX
enum rdma_nldev_print_type
enum rdma_nl_notify_event_type
enum RDMA_NODE_IB_CA
