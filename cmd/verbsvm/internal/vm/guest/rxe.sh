# rxe0 and rxe1 on the two ends of a veth pair. Both ends are in the first network
# namespace, because rxe works in no other, so each must accept the other's address.
for scope in all default; do
	setting net/ipv4/conf/$scope/accept_local 1
	setting net/ipv4/conf/$scope/rp_filter 0
done

# The kernel would deliver from one local address to another without touching a
# link. These rules come before its local table, and send such packets across.
# A link that goes down loses its routes: ip -batch /run/verbsvm/routes restores them.
cross() {
	echo "rule add pref 30 table local"
	echo "rule del pref 0"
	for address in "$@"; do
		echo "rule add pref 10 from $address to $address table local"
		echo "rule add pref 20 iif lo to $address table 100"
	done
	# rdma_cm checks the way back to a peer by a lookup that names only the link.
	echo "rule add pref 20 oif veth0 from $1 to $2 table 100"
	echo "rule add pref 20 oif veth1 from $2 to $1 table 100"
}
mkdir /run/verbsvm
echo "route replace 192.0.2.2 dev veth0 src 192.0.2.1 table 100
route replace 192.0.2.1 dev veth1 src 192.0.2.2 table 100
route replace 2001:db8::2 dev veth0 src 2001:db8::1 table 100
route replace 2001:db8::1 dev veth1 src 2001:db8::2 table 100
neigh replace 192.0.2.2 dev veth0 lladdr 02:00:00:00:00:02
neigh replace 192.0.2.1 dev veth1 lladdr 02:00:00:00:00:01
neigh replace 2001:db8::2 dev veth0 lladdr 02:00:00:00:00:02
neigh replace 2001:db8::1 dev veth1 lladdr 02:00:00:00:00:01" >/run/verbsvm/routes
{
	echo "link set lo up
link add veth0 address 02:00:00:00:00:01 mtu 4200 type veth peer name veth1 address 02:00:00:00:00:02 mtu 4200
link set veth0 up
link set veth1 up
address add 192.0.2.1/24 dev veth0
address add 192.0.2.2/24 dev veth1
address add 2001:db8::1/64 dev veth0 nodad
address add 2001:db8::2/64 dev veth1 nodad"
	cross 192.0.2.1 192.0.2.2
} >/.verbsvm/ip4
cross 2001:db8::1 2001:db8::2 >/.verbsvm/ip6
echo "link add rxe0 type rxe netdev veth0
link add rxe1 type rxe netdev veth1" >/.verbsvm/rdma

"$ip" -batch /.verbsvm/ip4
"$ip" -6 -batch /.verbsvm/ip6
"$rdma" -b /.verbsvm/rdma
restore_routes() { "$ip" -batch /run/verbsvm/routes 2>/dev/null; }
await restore_routes
await port_active rxe0
await port_active rxe1
