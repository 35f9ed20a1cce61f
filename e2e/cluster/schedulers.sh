#!/usr/bin/env bash
# Volcano or KAI on the cluster that cluster.sh starts. Their programs and CRDs come from their Go modules.
# They run beside the control plane, as its admin and without their webhooks.
#
#   schedulers.sh up volcano|kai     build and start it; Volcano takes deployments/examples/volcano/scheduler.conf
#   schedulers.sh down volcano|kai   stop it, and remove its CRDs; delete its jobs first
set -euo pipefail

REPO=$(realpath "$(dirname "$0")/../..")
PATH=$REPO/build/tools/bin:$PATH

run() { NODE=control "$REPO/e2e/cluster/cluster.sh" run "$@"; }

# start PROGRAM ARG...: it logs to build/cluster/control.
start() {
	# shellcheck disable=SC2016 # the inner shell expands them
	run setsid -f sh -c 'echo $$ >"/run/$0.pid"; exec "$0" "$@"' "$@" </dev/null >>"$REPO/build/cluster/control/$1.log" 2>&1
}

# stop PROGRAM...
stop() {
	# shellcheck disable=SC2016 # the inner shell expands them
	run sh -c 'for name; do [ ! -e "/run/$name.pid" ] || kill -KILL "$(cat "/run/$name.pid")"; rm -f "/run/$name.pid"; done' sh "$@"
}

# crds PROGRAM DIRECTORY: print where the version that was built has them.
crds() {
	local module
	module=$(<"$REPO/build/tools/bin/$1.module")
	go -C / mod download "$module"
	echo "$(go -C / list -m -f '{{.Dir}}' "$module")/$2"
}

start_volcano() {
	local kubeconfig=$REPO/build/cluster/kubeconfig
	start vc-scheduler --kubeconfig "$kubeconfig" --scheduler-conf "$REPO/deployments/examples/volcano/scheduler.conf" \
		--leader-elect=false --disable-default-scheduler-config --cache-dumper=false -v 3
	start vc-controller-manager --kubeconfig "$kubeconfig" --leader-elect=false \
		--controllers +gc-controller,+job-controller,+pg-controller,+queue-controller
}

start_kai() {
	start kai-scheduler --listen-address 127.0.0.1:8180 --plugin-server-port 8181 --update-pod-eviction-condition --log-json
	start kai-binder --metrics-bind-address 0 --health-probe-bind-address 0
	start kai-podgrouper --metrics-bind-address 0 --health-probe-bind-address 0
	start kai-queuecontroller --metrics-listen-address 0 --enable-webhook=false
}

case ${2:-} in
volcano) programs=(vc-scheduler vc-controller-manager) directory=config/crd/volcano/bases ;;
kai) programs=(kai-scheduler kai-binder kai-podgrouper kai-queuecontroller) directory=deployments/kai-scheduler/crds ;;
*) set -- usage ;;
esac
case $1 in
up)
	"$REPO/hack/tools.sh" "$2"
	stop "${programs[@]}"
	definitions=$(crds "${programs[0]}" "$directory")
	run kubectl apply --server-side -f "$definitions" >/dev/null
	run kubectl wait --for condition=Established -f "$definitions" >/dev/null
	"start_$2"
	;;
down)
	stop "${programs[@]}"
	run kubectl delete --ignore-not-found -f "$(crds "${programs[0]}" "$directory")" >/dev/null
	;;
*) sed -n '2,/^set /s/^# \?//p' "$0" >&2 && exit 2 ;;
esac
