"""A real node for a control plane: containerd, kubelet, kube-proxy, CoreDNS and KubeRay."""

import hashlib
import io
import json
import os
import resource
import subprocess
import tarfile
from pathlib import Path

from tests.charts.control_plane import BIN, SERVICES
from tests.charts.tools import ROOT, TOOLS, run, until

ADDRESS = "10.244.0.1"
PODS = "10.244.0.0/24"
PODMAN = ROOT / "tests/cluster/podman"
IMAGE = "localhost/davit:test"
GPUS = 4
"""The node only claims to have them, so that the scheduler counts."""


def make_network():
    """Pods share a bridge. Nothing, in the box or in a pod, has a default route."""
    assert os.environ.get("DAVIT_BOX"), "a kubelet may run only in its box: make test-cluster"
    run("ip", "link", "add", "pods", "address", "02:00:00:00:00:01", "type", "bridge")
    run("ip", "address", "add", f"{ADDRESS}/24", "dev", "pods")
    run("ip", "link", "set", "pods", "up")
    run("ip", "route", "add", SERVICES, "dev", "pods")
    for option in ("ipv4/ip_forward", "bridge/bridge-nf-call-iptables"):
        Path("/proc/sys/net", option).write_text("1")


def start(plane):
    kubeconfig = f"--kubeconfig={plane.kubeconfig}"
    alone = (kubeconfig, "--leader-elect=false", "--secure-port=0")
    plane.spawn(BIN / "kube-scheduler", *alone)
    plane.spawn(
        BIN / "kube-controller-manager",
        *alone,
        f"--root-ca-file={plane.certificate}",
        f"--service-account-private-key-file={plane.key}",
        f"--flex-volume-plugin-dir={plane.folder / 'flex'}",
        # On a busy machine the kubelet can be late, and its pods would be marked unready.
        "--node-monitor-grace-period=10m",
    )
    _start_containerd(plane)
    _start_kubelet(plane)
    _start_services(plane)
    plane.install_crds("rayclusters", "rayjobs", "rayservices", "raycronjobs")
    plane.spawn(TOOLS / "operator/ray-operator", "--enable-leader-election=false", env=plane.env)


def _write(plane, name, content):
    path = plane.folder / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def _start_containerd(plane):
    addresses = {"type": "host-local", "subnet": PODS, "routes": [{"dst": SERVICES}]}
    bridge = {"type": "bridge", "bridge": "pods", "isGateway": True, "hairpinMode": True}
    network = {"cniVersion": "1.0.0", "name": "pods", "plugins": [{**bridge, "ipam": addresses}]}
    cni = _write(plane, "cni/pods.conflist", network).parent
    config = f"""
        version = 2
        disabled_plugins = ["io.containerd.internal.v1.opt"]
        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "localhost/pause:test"
        restrict_oom_score_adj = true
        disable_apparmor = true
        disable_hugetlb_controller = true
        cni = {{ bin_dir = "/usr/lib/cni", conf_dir = "{cni}" }}
    """
    plane.spawn("containerd", "--config", _write(plane, "containerd.toml", config))
    until(lambda: not run("ctr", "version", check=False).returncode)
    for image in ("localhost/pause:test", IMAGE):
        load(image)


def load(name):
    """Gives containerd one of podman's images.

    An export and import would copy its 11 GB three times. So containerd gets the image's
    configuration with one marker for a layer, and the image's files are mounted over that layer.
    """
    (image,) = json.loads(run(PODMAN, "image", "inspect", name).stdout)
    layer = _tar({image["Id"]: b""})
    config = {
        "architecture": image["Architecture"],
        "os": image["Os"],
        "config": image["Config"],
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}]
    files = {"config.json": config, "manifest.json": manifest}
    archive = _tar({"layer.tar": layer} | {k: json.dumps(v).encode() for k, v in files.items()})
    subprocess.run(["ctr", "-n", "k8s.io", "images", "import", "-"], input=archive, check=True)
    (marker,) = Path("/var/lib/containerd").glob(f"*.overlayfs/snapshots/*/fs/{image['Id']}")
    run("mount", "--bind", run(PODMAN, "image", "mount", name).stdout.strip(), marker.parent)


def _tar(files):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def _start_kubelet(plane):
    config = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "address": ADDRESS,
        # Nothing outside the box can reach it.
        "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        "cgroupDriver": "cgroupfs",
        "cgroupRoot": "/",
        "enforceNodeAllocatable": [],
        "protectKernelDefaults": True,
        "oomScoreAdj": 0,
        "maxOpenFiles": resource.getrlimit(resource.RLIMIT_NOFILE)[1],
        "failSwapOn": False,
        "evictionHard": {"memory.available": "0%"},
        "imageGCHighThresholdPercent": 100,
        "volumePluginDir": str(plane.folder / "flex"),
        "resolvConf": "",
        "clusterDNS": [ADDRESS],
        "clusterDomain": "cluster.local",
    }
    plane.spawn(
        BIN / "kubelet",
        f"--config={_write(plane, 'kubelet.json', config)}",
        f"--kubeconfig={plane.kubeconfig}",
        f"--node-ip={ADDRESS}",
    )
    for condition in ("create", "condition=Ready"):
        plane.kubectl("wait", "node/node", f"--for={condition}", "--timeout=3m")
    gpus = json.dumps({"status": {"capacity": {"nvidia.com/gpu": str(GPUS)}}})
    plane.kubectl("patch", "node/node", "--subresource=status", "-p", gpus)


def _start_services(plane):
    proxy = {
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
        "kind": "KubeProxyConfiguration",
        "clientConnection": {"kubeconfig": str(plane.kubeconfig)},
        "clusterCIDR": PODS,
        "oomScoreAdj": 0,
        # Zero leaves the machine's connection tracking as it is.
        "conntrack": {
            "maxPerCore": 0,
            "min": 0,
            "tcpEstablishedTimeout": "0s",
            "tcpCloseWaitTimeout": "0s",
        },
    }
    plane.spawn(BIN / "kube-proxy", f"--config={_write(plane, 'kube-proxy.json', proxy)}")
    corefile = f"""
        . {{
            bind {ADDRESS}
            kubernetes cluster.local in-addr.arpa {{
                kubeconfig {plane.kubeconfig} test
            }}
        }}
    """
    plane.spawn(TOOLS / "dns/bin/coredns", "-conf", _write(plane, "Corefile", corefile))
