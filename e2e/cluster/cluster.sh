#!/usr/bin/env bash
# A private, real Kubernetes cluster on simulated GPUs, in Linux namespaces. It needs root, and lives in build/cluster.
#
#   cluster.sh up NODES GPUS    start it and install the chart; GPUS is a count of H100s, or such as 2xa30,t4
#   cluster.sh run CMD...       run a command on a node, as the cluster's admin; also build/cluster/run
#   cluster.sh restart-kubelet  restart a node's kubelet; its containers go on
#   cluster.sh restart-runtime [no-nri] [no-cdi]
#                               restart a node's containerd, with those turned off; its containers go on
#   cluster.sh signal WHAT SIG  send a signal, such as STOP, to a node's kubelet or to the kube-apiserver
#   cluster.sh start WHAT       start either again, once it has ended
#   cluster.sh reboot [GPUS]    kill all of a node's processes, lose its /run, keep its disk, start it again, on other GPUs if given
#   cluster.sh running [BUILD]  succeed if the cluster is up, and was started with that build
#   cluster.sh down             remove its processes and cgroups; the logs stay until the next up
#
# NODE picks the node (default node1). With BARE=1, up leaves out the chart and gpufrac's image.
# With HARDENED=1, the API server enforces what those of GKE, Talos and OpenShift do. harden in kubernetes.sh lists it.
# With LAYOUT=talos or gke, reboot gives the node a read-only root, and the driver where that platform has it.
# With BUILD=release, it installs the last release from build/release, and not this tree, which is the build dev.
# With DRIVER=real, each node has one A10 on NVIDIA's own libraries, and the image with PyTorch.
# With CRUN=1, containerd starts containers with crun, which takes half the CPU that runc does.
# With VM=1, it makes node1 a virtual machine with cgroup v2 and systemd, which cannot be rebooted.
set -euo pipefail

SELF=$(realpath "$0")
REPO=$(realpath "$(dirname "$SELF")/../..")
DIR=$REPO/build/cluster
NODE=${NODE:-node1}
HOOK=/run/nvidia/nvidia-cdi-hook
export PATH=$REPO/build/tools/bin:$REPO/build/sim:$REPO/bin:$PATH:/usr/sbin:/sbin
export CONTAINERD_SUPPRESS_DEPRECATION_WARNINGS=1
export KUBECONFIG=$DIR/kubeconfig KUBECACHEDIR=$DIR/cache HELM_CACHE_HOME=$DIR/cache GPUSIM_ROOT=/run/nvidia/driver

die() { echo "cluster.sh: $*" >&2 && exit 1; }

# await WHAT CMD...: retry CMD for up to two minutes, or ten beside an emulated machine.
await() {
	local what=$1 end=$((SECONDS + 120))
	! is_vm node1 || end=$((SECONDS + 600))
	shift
	until "$@" >/dev/null 2>&1; do
		((SECONDS < end)) || die "timed out waiting for $what; the logs are under $DIR"
		sleep 0.1
	done
}

# shellcheck source=e2e/cluster/box.sh
source "$REPO/e2e/cluster/box.sh"
# shellcheck source=e2e/cluster/kubernetes.sh
source "$REPO/e2e/cluster/kubernetes.sh"
# shellcheck source=e2e/cluster/driver.sh
source "$REPO/e2e/cluster/driver.sh"
# shellcheck source=e2e/cluster/layout.sh
source "$REPO/e2e/cluster/layout.sh"
# shellcheck source=e2e/cluster/vm.sh
source "$REPO/e2e/cluster/vm.sh"

# set_gpus GPUS: choose what nodes have when they next start.
set_gpus() {
	[[ $1 =~ ^[a-z0-9,-]+$ ]] || die "GPUS must be a count, or a list such as 2xa30,t4"
	if [[ $1 =~ ^[0-9]+$ ]]; then echo "${1}xh100-80gb"; else echo "$1"; fi >"$DIR/gpus"
}

# choose_build dev|release: $DIR/build names it, and $DIR/tree the directory that has its chart and its image.
choose_build() {
	case $1 in
	dev) echo "$REPO" >"$DIR/tree" ;;
	release) echo "$REPO/build/release" >"$DIR/tree" ;;
	*) die "BUILD is $1; write dev or release" ;;
	esac
	echo "$1" >"$DIR/build"
}

# up NODES GPUS
up() {
	local node nodes
	[[ $1 == [1-9] ]] || die "NODES must be 1 to 9"
	case $DIR in /run/* | /var/lib/* | /var/log/*) die "$DIR would be hidden inside the cluster; move the checkout" ;; esac
	! holder control >/dev/null || die "the cluster is already up; make cluster-down removes it"
	down
	rm -rf "$DIR"
	mkdir -p "$DIR/control"
	chmod 700 "$DIR"
	set_gpus "$2"
	choose_driver "${DRIVER:-sim}"
	choose_build "${BUILD:-dev}"
	[[ -z ${BARE:-} ]] || touch "$DIR/bare"
	[[ -z ${HARDENED:-} ]] || harden
	[[ -z ${CRUN:-} ]] || touch "$DIR/crun"
	[[ -z ${VM:-} ]] || choose_vm node1
	printf '#!/usr/bin/env bash\nexec %q run "$@"\n' "$SELF" >"$DIR/run"
	chmod +x "$DIR/run"
	mapfile -t nodes < <(seq -f node%g "$1")

	trap down EXIT # a failed start leaves nothing running
	make_cluster_cgroups
	kubeconfig "$KUBECONFIG" admin system:masters
	chmod 600 "$KUBECONFIG"
	for node in "${nodes[@]}"; do configure_node "$node"; done
	start_control
	for node in "${nodes[@]}"; do start_node "$node"; done
	await "the default service account" inside control kubectl get serviceaccount default
	[[ -e $DIR/bare ]] || install_chart "${nodes[@]}"
	trap - EXIT
	local example=quarter
	! real_driver || example=pytorch
	echo "The cluster is up. Try: build/cluster/run kubectl apply -f deployments/examples/$example.yaml"
}

# install_chart NODE...
install_chart() {
	local node
	inside control kubectl create -f "$REPO/deployments/namespace.yaml" >/dev/null
	inside control helm install gpufrac "$(<"$DIR/tree")/deployments/chart" --namespace gpufrac \
		--set "nvidiaDriverRoot=$GPUSIM_ROOT,cdi.nvidiaHookPath=$HOOK,scheduler.enabled=true,image.tag=$(<"$DIR/build")" >/dev/null
	await "the controller" inside control kubectl -n gpufrac rollout status deployment/gpufrac-controller --timeout 5s
	for node; do
		await "gpufrac on $node" inside control kubectl wait "node/$node" --timeout 5s \
			--for 'jsonpath={.status.allocatable.nvidia\.com/gpu}'
	done
}

down() {
	local box
	[[ -e $DIR/cgroups ]] || return 0
	for box in "$DIR"/node[1-9] "$DIR/control"; do stop_box "${box##*/}"; done
	remove_cgroups
	rm "$DIR/cgroups"
}

case ${1:-} in
running) holder control >/dev/null && [[ -z ${2:-} || $2 == "$(<"$DIR/build")" ]] && exit || exit ;;
up | run | restart-kubelet | restart-runtime | signal | start | reboot | down | init | lay-out) ((EUID == 0)) || die "the cluster needs root" ;;
*) sed -n '2,/^set /s/^# \?//p' "$SELF" >&2 && exit 2 ;;
esac
case $1 in
up) up "${2:-1}" "${3:-2}" ;;
run) with_driver "$NODE" "${@:2}" ;;
restart-kubelet) stop_program "$NODE" kubelet && start_kubelet "$NODE" ;;
restart-runtime)
	! is_vm "$NODE" || die "$NODE is a virtual machine, whose runtime keeps its config"
	configure_runtime "$NODE" "${@:2}"
	stop_program "$NODE" containerd
	start_runtime "$NODE"
	;;
signal | start)
	case ${2:-} in
	kubelet) box=$NODE start=start_kubelet ;;
	kube-apiserver) box=control start=start_apiserver ;;
	*) die "$1 takes kubelet or kube-apiserver" ;;
	esac
	if [[ $1 == start ]]; then "$start" "$box"; else signal "$box" "$2" "${3:-TERM}"; fi
	;;
reboot)
	! is_vm "$NODE" || die "$NODE is a virtual machine, which cannot be rebooted"
	holder "$NODE" >/dev/null || die "$NODE is not running"
	[[ -z ${2:-} ]] || set_gpus "$2"
	choose_layout "$NODE" "${LAYOUT:-}"
	stop_box "$NODE"
	start_node "$NODE"
	;;
down) down ;;
init) init "$2" ;;
lay-out) lay_out "$2" ;;
esac
