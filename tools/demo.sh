#!/bin/sh
# demo.sh DIR: runs both sides of a verified transfer with the goverbs in DIR, on
# a local RDMA device if one is usable, and else in a guest.
set -eu
bin=$1 server= client= host=127.0.0.1

if [ "${VERBSVM_DEVICE-}" = rxe ]; then
	server="-d rxe1" client="-d rxe0" host=192.0.2.2
elif ! "$bin/goverbs" devices >/dev/null 2>&1; then
	echo "There is no usable RDMA device here. Booting a guest that has two."
	exec "$bin/verbsvm" "$0" "$bin"
fi

"$bin/goverbs" devices
echo
echo "\$ goverbs pingpong -c -e -n 200 $server &"
echo "\$ goverbs pingpong -c -e -n 200 $client $host"
"$bin/goverbs" pingpong -c -e -n 200 $server >/dev/null &
trap 'kill $! 2>/dev/null' EXIT
"$bin/goverbs" pingpong -c -e -n 200 $client $host
wait $!
trap - EXIT
echo "Both sides verified the data they received."
