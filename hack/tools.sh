#!/usr/bin/env bash
# Makes sure that the programs of a group are on PATH or in build/tools/bin.
#
#   tools.sh lint      golangci-lint, shellcheck, clang-format, ruff, helm, promtool
#   tools.sh cluster   Kubernetes, etcd, containerd, runc, CNI plugins, helm, Prometheus
#   tools.sh toolchain CUDA's headers and runtime, and glibc 2.17, in build/tools; a compiler and an emulator for arm64
#   tools.sh vm        qemu, ssh and mmdebstrap, for the node that is a virtual machine
#   tools.sh helm      that program alone; also zip and crun
#   tools.sh arm64     the C compiler for that architecture; also amd64
#   tools.sh kueue     Kueue's manager, built from source, and helm; also volcano and kai
#
# What is missing is installed from conda-forge, apt or Go modules where that
# package manager is present. Whatever is still missing is named, and the script fails.
set -euo pipefail

cd "$(dirname "$0")/.."
TOOLS=$PWD/build/tools
PATH=$TOOLS/bin:$PATH
CONTAINERD=github.com/containerd/containerd/v2/cmd

# Each line: a program, where it comes from, its package.
helm="helm conda kubernetes-helm=4.2.0"
amd64="x86_64-linux-gnu-gcc apt crossbuild-essential-amd64"
arm64="aarch64-linux-gnu-gcc apt gcc-aarch64-linux-gnu
aarch64-linux-gnu-gcc apt libc6-dev-arm64-cross"
lint="
golangci-lint conda golangci-lint=2.12.2
shellcheck conda shellcheck=0.11.0
clang-format conda clang-format=22.1.6
ruff conda ruff=0.16.9
$helm
promtool deb prometheus"
cluster="
kube-apiserver conda kubernetes-server=1.34.3
kube-controller-manager conda kubernetes-server=1.34.3
kube-scheduler conda kubernetes-server=1.34.3
kubelet conda kubernetes-node=1.34.3
kubectl conda kubernetes-client=1.34.3
etcd conda etcd=3.4.16
runc conda runc=1.4.1
bridge-cni conda cni-plugins=1.3.0
$helm
prometheus conda prometheus=2.34.0
containerd go $CONTAINERD/containerd@v2.2.10
ctr go $CONTAINERD/ctr@v2.2.10
containerd-shim-runc-v2 go $CONTAINERD/containerd-shim-runc-v2@v2.2.10
busybox apt busybox-static
musl-gcc apt musl-tools
glibc-2.17 conda sysroot_linux-64=2.17
ip apt iproute2
openssl apt openssl
unshare apt util-linux
nsenter apt util-linux"
toolchain="
cuda conda cuda-cudart-dev=13.2.51
cuda conda cuda-driver-dev=13.2.51
glibc-2.17 conda sysroot_linux-64=2.17
qemu-aarch64-static deb qemu-user-static
$arm64"
# Nearly every Debian has mke2fs. It is only named if it is missing, since its package starts a timer.
vm="
qemu-system-x86_64 apt qemu-system-x86
mmdebstrap apt mmdebstrap
ssh apt openssh-client
ssh-keygen apt openssh-client
mke2fs system e2fsprogs"
kueue="
kueue go sigs.k8s.io/kueue/cmd/kueue@v0.17.8
$helm"
volcano="
vc-scheduler module volcano.sh/volcano/cmd/scheduler@v1.14.1
vc-controller-manager module volcano.sh/volcano/cmd/controller-manager@v1.14.1
$helm"
kai=$(for part in scheduler binder podgrouper queuecontroller; do
	echo "kai-$part module github.com/kai-scheduler/KAI-scheduler/cmd/$part@v0.16.9"
done)
go_flags=(-tags "no_btrfs,no_devmapper,no_zfs,no_aufs")
quickly=(-gcflags "all=-l -dwarf=false" -ldflags "-s -w") # no inlining or symbols, for a shorter build

have() {
	case $1 in
	bridge-cni) [[ -x $TOOLS/cni/bridge || -x /opt/cni/bin/bridge ]] ;;
	cuda | glibc-2.17) [[ -d $TOOLS/$1 ]] ;;
	containerd) [[ $(containerd --version 2>/dev/null) == *" "?(v)2.* ]] ;; # 1.x has CDI off
	*) command -v "$1" >/dev/null ;;
	esac
}

# missing TABLE: print the lines whose program is absent.
missing() {
	local program rest
	while read -r program rest; do
		[[ -z $program ]] || have "$program" || echo "$program $rest"
	done <<<"$1"
}

# from_conda GROUP TABLE: link only the programs asked for, so that nothing else in the environment shadows the host.
from_conda() {
	local conda packages program prefix=$TOOLS/conda-$1
	conda=$(command -v micromamba || command -v mamba || command -v conda) || return 0
	mapfile -t packages < <(awk '$2 == "conda" {print $3}' <<<"$2" | sort -u)
	"$conda" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "${packages[@]}"
	while read -r program; do
		case $program in
		bridge-cni) ln -sfn "$prefix/lib/cni" "$TOOLS/cni" ;;
		cuda) ln -sfn "$prefix/targets/x86_64-linux" "$TOOLS/cuda" ;;
		glibc-2.17) ln -sfn "$prefix/x86_64-conda-linux-gnu/sysroot" "$TOOLS/glibc-2.17" ;;
		*) ln -sf "$prefix/bin/$program" "$TOOLS/bin/" ;;
		esac
	done < <(awk '$2 == "conda" {print $1}' <<<"$2")
}

from_go() {
	CGO_ENABLED=0 GOBIN=$TOOLS/bin go install "${go_flags[@]}" "$@"
}

# from_module TABLE: build in a copy of the module, since go install refuses one with replacements and cannot name a program.
from_module() (
	dir=$(mktemp -d)
	trap 'rm -r "$dir"' EXIT
	while read -r program package; do
		version=${package#*@}
		module=${package%/cmd/*}@$version
		go -C / mod download "$module"
		cp -rT --no-preserve=mode "$(go -C / list -m -f '{{.Dir}}' "$module")" "$dir"
		# Volcano keeps its API in a nested module, which a download leaves out.
		[[ $module != volcano.sh/* ]] || go -C "$dir" mod edit -replace "volcano.sh/apis=volcano.sh/apis@$version"
		CGO_ENABLED=0 go -C "$dir" build -mod=mod "${go_flags[@]}" -o "$TOOLS/bin/$program" "${package%@*}"
		echo "$module" >"$TOOLS/bin/$program.module" # the program itself does not say its version
	done < <(awk '$2 == "module" {print $1, $3}' <<<"$1")
)

from_apt() {
	((EUID == 0)) && command -v apt-get >/dev/null || return 0
	apt-get update -qq
	DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends "$@"
}

# from_deb TABLE: take only the program from its package, since installing that would start a service, or register an emulator with the kernel.
# Later releases of Debian give such a program a package of its own name.
from_deb() (
	command -v apt-get >/dev/null || return 0
	((EUID != 0)) || apt-get update -qq
	dir=$(mktemp -d)
	trap 'rm -r "$dir"' EXIT
	cd "$dir"
	while read -r program package; do
		apt-get download -qq "$program" 2>/dev/null || apt-get download -qq "$package"
		dpkg-deb --extract ./*.deb files
		mv "files/usr/bin/$program" "$TOOLS/bin/"
		rm ./*.deb
	done < <(awk '$2 == "deb" {print $1, $3}' <<<"$1")
)

case ${1:-} in
lint) table=$lint ;;
cluster) table=$cluster ;;
toolchain) table=$toolchain ;;
vm) table=$vm ;;
helm) table=$helm ;;
zip) table="zip apt zip" ;;
crun) table="crun conda crun=1.27" ;;
amd64) table=$amd64 ;;
arm64) table=$arm64 ;;
kueue) table=$kueue go_flags=("${quickly[@]}") ;;
volcano) table=$volcano go_flags=("${quickly[@]}") ;;
kai) table=$kai go_flags=("${quickly[@]}") ;;
*) echo "usage: tools.sh lint|cluster|toolchain|vm|kueue|volcano|kai|helm|zip|crun|amd64|arm64" >&2 && exit 2 ;;
esac

mkdir -p "$TOOLS/bin"
for source in apt deb conda go module; do
	mapfile -t packages < <(missing "$table" | awk -v source="$source" '$2 == source {print $3}' | sort -u)
	((${#packages[@]})) || continue
	echo "tools.sh: installing ${packages[*]}" >&2
	case $source in
	apt) from_apt "${packages[@]}" ;;
	deb) from_deb "$(missing "$table")" ;;
	conda) from_conda "$1" "$table" ;;
	go) from_go "${packages[@]}" ;;
	module) from_module "$(missing "$table")" ;;
	esac
	hash -r
done

absent=$(missing "$table")
if [[ -n $absent ]]; then
	echo "tools.sh: install these programs, or micromamba so that this script can:" >&2
	awk '{print "  " $1 " (" $2 " package " $3 ")"}' <<<"$absent" >&2
	exit 1
fi
