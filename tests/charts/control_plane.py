"""A real etcd and kube-apiserver with KubeRay's CRDs."""

import json
import secrets
import socket
import subprocess
import tempfile
from pathlib import Path

from tests.charts.tools import CHART, HELMS, TOOLS, run, until

BIN = TOOLS / "kube/bin"
SERVICES = "10.96.0.0/24"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class ControlPlane:
    def __init__(self, folder: Path, address="127.0.0.1"):
        self.folder, self.address = folder, address
        self.port = free_port()
        self.certificate, self.key = folder / "tls.crt", folder / "tls.key"
        self.kubeconfig = folder / "admin.json"
        self.env = {"KUBECONFIG": str(self.kubeconfig), "HOME": str(folder)}
        self._processes = []
        # etcd syncs every write, which a busy disk makes slow.
        self._data = tempfile.TemporaryDirectory(dir="/dev/shm")

    def __enter__(self):
        try:
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for process in reversed(self._processes):
            process.kill()
            process.wait()
        self._data.cleanup()

    def _start(self):
        # One self-signed certificate serves as authority, server and signer of tokens.
        run(
            *("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test"),
            *("-addext", f"subjectAltName=IP:{self.address},IP:10.96.0.1"),
            *("-keyout", self.key, "-out", self.certificate),
        )
        token = secrets.token_hex()
        (self.folder / "tokens").write_text(f"{token},admin,admin,system:masters\n")
        self.kubeconfig.touch(0o600)
        self.kubeconfig.write_text(json.dumps(self.config(token)))
        etcd = f"http://127.0.0.1:{free_port()}"
        self.spawn(
            BIN / "etcd",
            f"--data-dir={self._data.name}",
            f"--listen-client-urls={etcd}",
            f"--advertise-client-urls={etcd}",
            f"--listen-peer-urls=http://127.0.0.1:{free_port()}",
        )
        loopback = self.address.startswith("127.")
        self.spawn(
            BIN / "kube-apiserver",
            f"--etcd-servers={etcd}",
            f"--bind-address={self.address}",
            f"--advertise-address={self.address}",
            f"--endpoint-reconciler-type={'none' if loopback else 'lease'}",
            f"--secure-port={self.port}",
            f"--service-cluster-ip-range={SERVICES}",
            f"--tls-cert-file={self.certificate}",
            f"--tls-private-key-file={self.key}",
            f"--token-auth-file={self.folder / 'tokens'}",
            "--authorization-mode=RBAC",
            f"--service-account-key-file={self.certificate}",
            f"--service-account-signing-key-file={self.key}",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--kubelet-preferred-address-types=InternalIP",
        )
        until(lambda: not self.kubectl("get", "--raw", "/readyz", check=False).returncode, 300, 1)

    def config(self, token):
        server = f"https://{self.address}:{self.port}"
        cluster = {"server": server, "certificate-authority": str(self.certificate)}
        return {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
        }

    def spawn(self, program, *arguments, env=None):
        with (self.folder / f"{Path(program).name}.log").open("w") as log:
            command = [program, *arguments]
            self._processes.append(subprocess.Popen(command, stdout=log, stderr=log, env=env))

    def install_crds(self, *kinds):
        for kind in kinds:
            crd = TOOLS / f"kuberay/crds/ray.io_{kind}.yaml"
            self.kubectl("apply", "--server-side", "-f", crd)
            listing = ("get", "--raw", f"/apis/ray.io/v1/{kind}")
            until(lambda: not self.kubectl(*listing, check=False).returncode)  # noqa: B023

    def namespace(self, name):
        """One that enforces the restricted Pod Security standard."""
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        self.apply(
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}},
            {
                "apiVersion": "v1",
                "kind": "ServiceAccount",
                "metadata": {"name": "default", "namespace": name},
            },
        )
        return name

    def kubectl(self, *arguments, **options):
        return run(BIN / "kubectl", *arguments, env=self.env, **options)

    def apply(self, *things, flags=(), **options):
        text = json.dumps({"apiVersion": "v1", "kind": "List", "items": things})
        command = ("apply", "--server-side", "--validate=strict", "-f", "-", *flags)
        return self.kubectl(*command, input=text, **options)

    def get(self, namespace, *what):
        done = self.kubectl("get", "-n", namespace, *what, "-o", "json", stderr=subprocess.PIPE)
        found = json.loads(done.stdout)
        return found.get("items", found)

    def helm(self, namespace, *arguments, helm="helm4", **options):
        return run(HELMS[helm], "-n", namespace, *arguments, env=self.env, **options)

    def release(self, namespace, values, *flags, name="q", **options):
        """Installs or upgrades."""
        command = ("upgrade", "--install", name, CHART, "-f", "-", *flags)
        return self.helm(namespace, *command, input=json.dumps(values), **options)
