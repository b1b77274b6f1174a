#!/bin/bash
# setup.sh guest|test: installs what is missing to boot a guest, or to run every test.
# Debian packages need root or sudo. If there is no recent Go, one goes into bin/_go.
set -euo pipefail
cd "$(dirname "$0")/.."

packages=(ca-certificates debian-archive-keyring iproute2 kmod make xz-utils zstd)
case $(uname -m) in
aarch64) packages+=(qemu-system-arm) ;;
*) packages+=(qemu-system-x86) ;;
esac
case ${1-} in
guest) ;;
test)
	packages+=(gcc git libc6-dev libelf1 qemu-user
		ibverbs-providers ibverbs-utils libibverbs-dev librdmacm-dev libucx-dev rdmacm-utils perftest python3-pyverbs)
	mapfile -t packages < <(printf '%s\n' "${packages[@]}" qemu-system-{arm,x86} | sort -u)
	;;
*) echo "usage: $0 guest|test" >&2 && exit 2 ;;
esac
command -v go >/dev/null || packages+=(golang-go)

install_packages() {
	local package missing=() sudo=()
	if ! command -v apt-get >/dev/null; then
		echo "setup: this is not Debian; see that you have the like of: ${packages[*]}" >&2
		return
	fi
	for package in "${packages[@]}"; do
		[[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
	done
	((${#missing[@]})) || return 0
	if ((EUID != 0)); then
		command -v sudo >/dev/null || { echo "setup: as root, run: apt-get install ${missing[*]}" >&2 && exit 1; }
		sudo=(sudo)
	fi
	echo "setup: installing ${missing[*]}"
	"${sudo[@]}" apt-get update -qq || echo "setup: some package lists are stale; trying with those" >&2
	# rdma-core's own tests ship as documentation, which slim images leave out.
	"${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends \
		-o 'Dpkg::Options::=--path-include=/usr/share/doc/rdma-core/*' "${missing[@]}" >/dev/null
}

# Go 1.21 and later fetch the toolchain that go.mod asks for. An older one can
# still download it as a module, verified like any other.
install_go() {
	local minor module dir
	minor=$(cd / && go version | sed -E 's/.* go1\.([0-9]+).*/\1/')
	((minor < 21)) || return 0
	module=golang.org/toolchain@v0.0.1-go$(awk '$1 == "go" {print $2}' go.mod).linux-$(cd / && go env GOHOSTARCH)
	echo "setup: Go 1.$minor is too old; putting $module in bin/_go"
	dir=$(cd / && go mod download "$module" && go env GOMODCACHE)/$module
	rm -rf bin/_partial && mkdir -p bin && cp -r --no-preserve=mode "$dir" bin/_partial
	chmod -R +x bin/_partial/{bin,pkg/tool}
	find bin/_partial -name _go.mod -execdir cp {} go.mod \;
	mv bin/_partial bin/_go
}

install_packages
[[ -x bin/_go/bin/go ]] || install_go
[[ $1 != test ]] || tools/rdma-core.sh install
