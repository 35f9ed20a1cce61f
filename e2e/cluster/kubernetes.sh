# shellcheck shell=bash
# The control plane and the nodes. There is no kube-proxy and no DNS, but the API server answers at its Service address,
# and calls a webhook at its pod's address.

NET=10.99.0 # the control plane is .1 and nodeN is .(N+1); nodeN's pods are in 10.(100+N).0.0/16

# kubeconfig FILE USER GROUP
kubeconfig() {
	local token
	token=$(openssl rand -hex 16)
	echo "$token,$2,$2,$3" >>"$DIR/control/tokens.csv"
	cat >"$1" <<-END
		{"apiVersion": "v1", "kind": "Config", "current-context": "test",
		 "clusters": [{"name": "test", "cluster": {"server": "https://$NET.1", "certificate-authority": "$DIR/control/apiserver.crt"}}],
		 "users": [{"name": "test", "user": {"token": "$token"}}],
		 "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}]}
	END
}

# harden: have the API server enforce Pod Security by default, at a stricter level than Talos; admit the critical priority
# classes only under a quota, as GKE does; and check who may change an object's owner, as OpenShift does.
harden() {
	cat >"$DIR/control/admission.yaml" <<-END
		apiVersion: apiserver.config.k8s.io/v1
		kind: AdmissionConfiguration
		plugins: [
		  {name: PodSecurity, configuration: {apiVersion: pod-security.admission.config.k8s.io/v1, kind: PodSecurityConfiguration,
		    defaults: {enforce: restricted}}},
		  {name: ResourceQuota, configuration: {apiVersion: apiserver.config.k8s.io/v1, kind: ResourceQuotaConfiguration,
		    limitedResources: [{resource: pods, matchScopes: [
		      {scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}]}]}}]
	END
}

start_apiserver() {
	local c=$DIR/control admission=()
	[[ ! -e $c/admission.yaml ]] ||
		admission=(--admission-control-config-file "$c/admission.yaml" --enable-admission-plugins OwnerReferencesPermissionEnforcement)
	daemon control kube-apiserver "${admission[@]}" --etcd-servers http://127.0.0.1:2379 --cert-dir "$c" --advertise-address "$NET.1" \
		--token-auth-file "$c/tokens.csv" --authorization-mode Node,RBAC --allow-privileged --secure-port 443 \
		--service-account-issuer test --service-account-key-file "$c/sa.key" --service-account-signing-key-file "$c/sa.key" \
		--service-cluster-ip-range 10.96.0.0/24 --kubelet-preferred-address-types InternalIP --enable-aggregator-routing
	await kube-apiserver test -s "$c/apiserver.crt"
	await kube-apiserver inside control kubectl get --raw /readyz
}

start_control() {
	local c=$DIR/control
	start_box control
	inside control sh -ec "ip link add br0 type bridge; ip addr add $NET.1/24 dev br0; ip link set br0 up
		ip addr add 10.96.0.1/32 dev br0"
	inside control sh -c 'echo 1 >/proc/sys/net/ipv4/ip_forward' # it is the router between the nodes' pods
	openssl genrsa -out "$c/sa.key" 2048 2>/dev/null
	daemon control etcd --data-dir "$c/etcd" --unsafe-no-fsync
	start_apiserver
	daemon control kube-controller-manager --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0 \
		--service-account-private-key-file "$c/sa.key" --root-ca-file "$c/apiserver.crt" --flex-volume-plugin-dir /run/flex
	daemon control kube-scheduler --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0
}

# configure_node NODE. AppArmor, hugetlb and iptables are off because the host may lack them, OOM scores because
# a confined root may not lower them, and eviction so that a full disk spares the pods. The kubelet's API is
# open, but only the cluster's own network namespaces can reach it.
configure_node() {
	local box=$DIR/$1 n=${1#node} driver=cgroupfs
	if is_vm "$1"; then driver=systemd; fi
	mkdir -p "$box/cni"
	kubeconfig "$box/kubeconfig" "system:node:$1" system:nodes
	cat >"$box/cni/pods.conflist" <<-END
		{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "cni0", "isDefaultGateway": true,
		 "ipam": {"type": "host-local", "subnet": "10.$((100 + n)).0.0/16"}}]}
	END
	configure_runtime "$1"
	cat >"$box/kubelet.yaml" <<-END
		apiVersion: kubelet.config.k8s.io/v1beta1
		kind: KubeletConfiguration
		containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
		authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
		authorization: {mode: AlwaysAllow}
		cgroupDriver: $driver
		failCgroupV1: false
		failSwapOn: false
		oomScoreAdj: 0
		makeIPTablesUtilChains: false
		evictionHard: {memory.available: "0%", nodefs.available: "0%", imagefs.available: "0%"}
		imageGCHighThresholdPercent: 100
		resolvConf: ""
		clusterDNS: [10.96.0.10] # nothing answers there, but without one every pod gets a warning
		volumePluginDir: /run/flex
	END
}

# configure_runtime NODE [no-nri] [no-cdi]
configure_runtime() {
	local box=$DIR/$1 systemd=false no_nri=false cdi=true oci=runc option
	[[ ! -e $DIR/crun ]] || oci=crun
	if is_vm "$1"; then systemd=true; fi
	for option in "${@:2}"; do
		case $option in
		no-nri) no_nri=true ;;
		no-cdi) cdi=false ;;
		*) die "$option is not no-nri or no-cdi" ;;
		esac
	done
	cat >"$box/containerd.toml" <<-END
		version = 3
		root = "$box/containerd"
		imports = []
		disabled_plugins = ["io.containerd.internal.v1.opt"]
		[plugins."io.containerd.nri.v1.nri"]
		disable = $no_nri
		plugin_path = "$box/nri"
		plugin_config_path = "$box/nri"
		[plugins."io.containerd.cri.v1.images".pinned_images]
		sandbox = "localhost/gpufrac-demo:dev"
		[plugins."io.containerd.cri.v1.runtime"]
		restrict_oom_score_adj = true
		disable_apparmor = true
		disable_hugetlb_controller = true
		enable_cdi = $cdi
		cdi_spec_dirs = ["/var/run/cdi"]
		[plugins."io.containerd.cri.v1.runtime".containerd.runtimes.runc]
		runtime_type = "io.containerd.runc.v2"
		base_runtime_spec = "$(base_spec "$1")"
		[plugins."io.containerd.cri.v1.runtime".containerd.runtimes.runc.options]
		BinaryName = "$oci"
		SystemdCgroup = $systemd
		[plugins."io.containerd.cri.v1.runtime".cni]
		bin_dirs = ["$REPO/build/tools/cni", "/opt/cni/bin"]
		conf_dir = "$box/cni"
	END
}

# start_runtime NODE
start_runtime() {
	daemon "$1" containerd --config "$DIR/$1/containerd.toml"
	await "containerd on $1" inside "$1" ctr version
}

# start_kubelet NODE
start_kubelet() {
	daemon "$1" kubelet --config "$DIR/$1/kubelet.yaml" --kubeconfig "$DIR/$1/kubeconfig" --node-ip "$NET.$((${1#node} + 1))" -v 2
}

# stop_program NODE PROGRAM
stop_program() {
	# shellcheck disable=SC2016 # the inner shell expands them
	inside "$1" sh -c 'pid=$(cat "/run/$0.pid"); kill "$pid"; while [ -e "/proc/$pid" ]; do sleep 0.05; done' "$2"
}

# start_node_box NODE. Its MAC address is fixed, so that the control plane still reaches it after a reboot.
start_node_box() {
	local n=${1#node}
	start_box "$1"
	nsenter -t "$(holder control)" --net sh -ec "ip link del $1 2>/dev/null || true
		ip link add $1 type veth peer name eth0 address 02:00:00:00:00:0$n netns $(holder "$1")
		ip link set $1 master br0 up"
	inside "$1" sh -ec "ip addr add $NET.$((n + 1))/24 dev eth0; ip link set eth0 up; ip route add default via $NET.1"
}

# start_node NODE
start_node() {
	local n=${1#node}
	if is_vm "$1"; then start_vm "$1"; else start_node_box "$1"; fi
	inside control ip route replace "10.$((100 + n)).0.0/16" via "$NET.$((n + 1))"
	install_driver "$1"
	[[ ! -e $DIR/$1/layout ]] || inside "$1" "$SELF" lay-out "$(<"$DIR/$1/layout")"
	inside "$1" sh -ec "mkdir /run/cdi; mount -t tmpfs -o mode=755,size=4m tmpfs /run/cdi" # small, so that a test can fill it
	start_runtime "$1"
	load_images "$1"
	start_kubelet "$1"
}

# load_images NODE
load_images() {
	local image
	for image in "$REPO"/build/*.tar; do
		[[ $image == */gpufrac.tar ]] || inside "$1" ctr -n k8s.io images import --local "$image" >/dev/null
	done
	[[ -e $DIR/bare ]] || inside "$1" ctr -n k8s.io images import --local "$(<"$DIR/tree")/build/gpufrac.tar" >/dev/null
	! real_driver || inside "$1" ctr -n k8s.io images import --local "$REPO/build/real/gpufrac-torch.tar" >/dev/null
}
