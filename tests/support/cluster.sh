#!/bin/bash
# Usage: box.sh cluster.sh
#
# Runs a one-node Kubernetes until the box is ended. cluster.py starts it, in an empty folder, with
# the programs on the PATH and Debian's unpacked in $DEBIAN. It writes `kubeconfig`, and then `ready`.
set -euo pipefail

STATE=$PWD
NODE=node1
HOST_IP=10.244.0.1 POD_NET=10.244.0.0/24 # These addresses exist only inside the box.
API_IP=10.96.0.1 SERVICE_NET=10.96.0.0/24
PAUSE=localhost/pause:test
export KUBECONFIG=$STATE/kubeconfig

die() { echo "cluster.sh: $*" >&2; exit 1; }

# start PROGRAM ARG...: run a daemon in the background. The box ends it.
declare -A daemons
start() { "$@" </dev/null >"$STATE/logs/$1.log" 2>&1 & daemons[$1]=$!; }

# await WHAT COMMAND...: retry COMMAND for two minutes, giving up early if a daemon dies.
await() {
  local what=$1 deadline=$((SECONDS + 120)) name
  shift
  until "$@" >/dev/null 2>&1; do
    for name in "${!daemons[@]}"; do
      kill -0 "${daemons[$name]}" 2>/dev/null || { tail -n 5 "$STATE/logs/$name.log" >&2; die "$name exited"; }
    done
    ((SECONDS < deadline)) || die "timed out waiting for $what"
    sleep 0.3
  done
}

prepare_box() {
  ip address add "$HOST_IP/32" dev lo
  ip address add "$API_IP/32" dev lo
  ip route add "$SERVICE_NET" dev lo
  # Some paths under /var are fixed in kubelet and CNI; keep those writes off the host.
  mkdir -p "$STATE"/var/{upper,work}
  mount -t overlay -o "lowerdir=/var/lib,upperdir=$STATE/var/upper,workdir=$STATE/var/work" overlay /var/lib
  mount -t tmpfs tmpfs /var/log
  # kubelet wants these machine-wide values and would set them. Show it private copies.
  local setting
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    echo "${setting#*=}" >"$STATE/${setting##*/}"
    mount --bind "$STATE/${setting##*/}" "/proc/sys/${setting%=*}"
  done
}

# One self-signed certificate serves the API and kubelet; one token is every client's login.
make_credentials() {
  local token
  token=$(openssl rand -hex 16)
  openssl req -x509 -newkey rsa:2048 -nodes -days 7 -subj /CN=test-cluster \
    -addext "subjectAltName=IP:127.0.0.1,IP:$HOST_IP,IP:$API_IP" \
    -keyout "$STATE/tls.key" -out "$STATE/tls.crt" 2>/dev/null
  openssl genrsa -out "$STATE/accounts.key" 2048 2>/dev/null
  echo "$token,admin,admin,system:masters" >"$STATE/tokens.csv"
  cat >"$KUBECONFIG" <<END
apiVersion: v1
kind: Config
current-context: test
clusters: [{name: test, cluster: {server: "https://127.0.0.1:443", certificate-authority: "$STATE/tls.crt"}}]
users: [{name: admin, user: {token: "$token"}}]
contexts: [{name: test, context: {cluster: test, user: admin}}]
END
}

start_control_plane() {
  start etcd --data-dir /run/etcd \
    --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379
  start kube-apiserver --etcd-servers http://127.0.0.1:2379 \
    --secure-port 443 --advertise-address "$HOST_IP" --service-cluster-ip-range "$SERVICE_NET" \
    --tls-cert-file "$STATE/tls.crt" --tls-private-key-file "$STATE/tls.key" \
    --token-auth-file "$STATE/tokens.csv" --authorization-mode RBAC \
    --service-account-issuer "https://$API_IP" --service-account-key-file "$STATE/accounts.key" \
    --service-account-signing-key-file "$STATE/accounts.key" \
    --kubelet-preferred-address-types InternalIP
  await "the API server" kubectl get --raw /readyz
  start kube-controller-manager --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0 \
    --root-ca-file "$STATE/tls.crt" --service-account-private-key-file "$STATE/accounts.key" \
    --flex-volume-plugin-dir "$STATE/volume-plugins"
  start kube-scheduler --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0
  # The zeros stop kube-proxy from setting machine-wide values.
  start kube-proxy --kubeconfig "$KUBECONFIG" --hostname-override "$NODE" --oom-score-adj 0 \
    --conntrack-max-per-core 0 --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0
}

start_containerd() {
  # Each pod gets a veth pair to the box, with routes to the box, other pods and Services only.
  mkdir "$STATE/cni"
  cat >"$STATE/cni/pods.conflist" <<END
{"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "ptp", "ipam":
  {"type": "host-local", "subnet": "$POD_NET", "routes": [{"dst": "$SERVICE_NET"}]}}]}
END
  cat >"$STATE/containerd.toml" <<END
version = 2
root = "$STATE/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "$PAUSE"
  restrict_oom_score_adj = true # a lower score would need CAP_SYS_RESOURCE
  disable_apparmor = true
  [plugins."io.containerd.grpc.v1.cri".cni]
    bin_dir = "$DEBIAN/usr/lib/cni"
    conf_dir = "$STATE/cni"
END
  start containerd --config "$STATE/containerd.toml"
  await containerd test -S /run/containerd/containerd.sock

  # catatonit is static, so it is a whole image. With -P it just sleeps and reaps.
  install -D "$DEBIAN/usr/bin/catatonit" "$STATE/pause/root/pause"
  (
    cd "$STATE/pause"
    tar -C root -cf layer.tar .
    cat >config.json <<END
{"os": "linux", "architecture": "$(dpkg --print-architecture)", "config": {"Cmd": ["/pause", "-P"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum <layer.tar | cut -c-64)"]}}
END
    echo '[{"Config": "config.json", "RepoTags": ["'$PAUSE'"], "Layers": ["layer.tar"]}]' >manifest.json
    tar -c manifest.json config.json layer.tar | ctr -n k8s.io images import -
  )
}

start_kubelet() {
  cat >"$STATE/kubelet.yaml" <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
address: $HOST_IP
tlsCertFile: $STATE/tls.crt
tlsPrivateKeyFile: $STATE/tls.key
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}} # fit for a test box only
authorization: {mode: AlwaysAllow}
cgroupDriver: cgroupfs
failSwapOn: false
protectKernelDefaults: true
oomScoreAdj: 0
maxOpenFiles: $(ulimit -Hn)
makeIPTablesUtilChains: false
resolvConf: ""
volumePluginDir: $STATE/volume-plugins
# A nearly full disk must not evict pods or delete images, which cannot be pulled again.
evictionHard: {memory.available: 100Mi}
imageGCHighThresholdPercent: 100
END
  start kubelet --config "$STATE/kubelet.yaml" --kubeconfig "$KUBECONFIG" \
    --root-dir "$STATE/kubelet" --hostname-override "$NODE" --node-ip "$HOST_IP"
}

node_takes_pods() {
  [[ $(kubectl get node "$NODE" -o 'jsonpath={.status.conditions[?(@.type=="Ready")].status}{.spec.taints}') == True ]]
}

[[ $PPID == 1 ]] || die "run this in box.sh"
mkdir "$STATE/logs"
prepare_box
make_credentials
start_containerd
start_control_plane
start_kubelet
await "the node" node_takes_pods
await "the default service account" kubectl get serviceaccount/default configmap/kube-root-ca.crt
touch "$STATE/ready"
wait
