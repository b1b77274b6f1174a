# Connections from the host arrive on a NIC that lives in a network namespace of its own, so the
# program sees no new link or route. For each one, nc connects to the same port of the program's loopback.
for module in /.verbsvm/forward-modules/*.ko; do
	if exists "$module"; then insmod "$module"; fi
done
has_nic() { exists /sys/bus/virtio/devices/*/net/*; }
await has_nic
nic=$(echo /sys/bus/virtio/devices/*/net/*)

: >/.verbsvm/forward-netns
unshare --net=/.verbsvm/forward-netns true
forwarder() { nsenter --net=/.verbsvm/forward-netns "$@"; }
"$ip" link set "${nic##*/}" netns /.verbsvm/forward-netns name forward
forwarder "$ip" address add "$forward_address/24" dev forward
forwarder "$ip" link set forward up
for port in $forward_ports; do
	forwarder nc -ll -p "$port" -e nsenter --net=/proc/1/ns/net nc 127.0.0.1 "$port" 2>/dev/null &
done
listening() { forwarder netstat -ltn | grep -q ":$1 "; }
for port in $forward_ports; do await listening "$port"; done
