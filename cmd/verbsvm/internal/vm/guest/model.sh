# A device model whose port needs no configuration.
"$ip" link set lo up
await port_active '*'
await exists /dev/infiniband/uverbs0
