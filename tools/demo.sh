#!/bin/sh
# demo.sh DIR: runs both sides of a verified transfer with the goverbs in DIR, on
# a local RDMA device if one has an active port, and else in a guest.
set -eu
bin=$1 flags="-c -e -n 200"

# The first usable device with an active port and an address, and its provider.
set -- $("$bin/goverbs" devices 2>/dev/null | awk '$4 == "active" && $9 != "-" { print $1, $2; exit }')
if [ $# = 0 ]; then
	if [ -n "${VERBSVM_DEVICE-}" ]; then "$bin/goverbs" doctor; exit 1; fi # no guest within a guest
	echo "No RDMA device here has an active port. Booting a guest that has two."
	exec "$bin/verbsvm" "$0" "$bin"
fi
server="-d $1" client="-d $1 127.0.0.1"
if [ "$2" = efa ]; then flags="$flags -t ud"; fi # it has no RC
if [ "${VERBSVM_DEVICE-}" = rxe ]; then server="-d rxe1" client="-d rxe0 192.0.2.2"; fi

"$bin/goverbs" devices
echo
echo "\$ goverbs pingpong $flags $server &"
echo "\$ goverbs pingpong $flags $client"
"$bin/goverbs" pingpong $flags $server >/dev/null &
trap 'kill $! 2>/dev/null' EXIT
"$bin/goverbs" pingpong $flags $client
wait $!
trap - EXIT
echo "Every byte came back as it was sent."
