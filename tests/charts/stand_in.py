"""A stand-in for the KubeRay operator and a kubelet, on a real API server.

It makes each RayCluster's pods and reports them ready, or crashed if their values hold the flag
`crash`. It runs the real rollout for each hook Job, with that Job's own token. `make test-cluster`
has the real operator and kubelet.
"""

import dataclasses
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from kubernetes import config
from kubernetes.client import BatchV1Api, CoreV1Api, CustomObjectsApi
from kubernetes.client.exceptions import ApiException

from davit.errors import DavitError
from davit.kube.api import Api
from davit.kube.rollout import Order, Rollout
from tests.charts.tools import given

NOW = "2026-01-01T00:00:00Z"
CRASH = "Failed: the engine ran out of GPU memory"


class _Ok(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


def _items(method, *args):
    return json.loads(method(*args, _preload_content=False).data)["items"]


class StandIn:
    def __init__(self, plane, namespace):
        self.plane, self.namespace = plane, namespace
        admin = config.new_client_from_config(str(plane.kubeconfig))
        self.core, self.batch = CoreV1Api(admin), BatchV1Api(admin)
        self.custom = CustomObjectsApi(admin)
        self.failures = []
        self.fewest_serving = None
        self.started = []
        """The replica of each head that was made, in order."""
        self._jobs, self._errors = {}, []
        self._stop = threading.Event()
        self._service = ThreadingHTTPServer(("127.0.0.1", 0), _Ok)
        self._loop = threading.Thread(target=self._run)

    def __enter__(self):
        threading.Thread(target=self._service.serve_forever).start()
        self._loop.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._loop.join()
        self._service.shutdown()
        self._service.server_close()
        assert not self._errors

    def pods(self):
        return _items(self.core.list_namespaced_pod, self.namespace)

    def _run(self):
        while not self._stop.wait(0.1):
            try:
                self._reconcile()
            except ApiException as error:
                if error.status != 404:  # the rollout deleted it meanwhile
                    self._errors.append(error)

    def _reconcile(self):
        pods = self.pods()
        serving = sum(_is_head(pod) and _is_ready(pod) for pod in pods)
        if self.fewest_serving is not None:
            self.fewest_serving = min(self.fewest_serving, serving)
        for pod in pods:
            if pod["status"]["phase"] == "Pending":
                self._start(pod)
        where = ("ray.io", "v1", self.namespace, "rayclusters")
        for cluster in _items(self.custom.list_namespaced_custom_object, *where):
            name, spec = cluster["metadata"]["name"], cluster["spec"]
            mine = [pod for pod in pods if pod["metadata"]["labels"]["ray.io/cluster"] == name]
            for group in [spec["headGroupSpec"], *spec.get("workerGroupSpecs", [])]:
                title = group.get("groupName", "headgroup")
                have = sum(pod["metadata"]["labels"]["ray.io/group"] == title for pod in mine)
                for _ in range(group.get("replicas", 1) - have):
                    self._make(name, title, group["template"])
        for job in _items(self.batch.list_namespaced_job, self.namespace):
            if job["metadata"]["uid"] not in self._jobs:
                thread = threading.Thread(target=self._run_job, args=(job,), daemon=True)
                self._jobs[job["metadata"]["uid"]] = thread
                thread.start()

    def _make(self, cluster, group, template):
        head = group == "headgroup"
        labels = {
            **template["metadata"]["labels"],
            "ray.io/cluster": cluster,
            "ray.io/group": group,
            "ray.io/is-ray-node": "yes",
            "ray.io/node-type": "head" if head else "worker",
        }
        metadata = {**template["metadata"], "labels": labels, "generateName": f"{cluster}-"}
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}
        self.core.create_namespaced_pod(self.namespace, pod, _preload_content=False).read()
        self.started += [cluster] * head

    def _start(self, pod):
        crashed = "crash" in given(pod, "values")["vllm"]["args"]
        end = {"terminated": {"exitCode": 1, "message": CRASH, "finishedAt": NOW}}
        container = {"name": "davit", "image": "", "imageID": "", "restartCount": 0}
        status = {
            "phase": "Running",
            "conditions": [{"type": "Ready", "status": str(not crashed)}],
            "containerStatuses": [{**container, "ready": False, "lastState": end}] * crashed,
        }
        name = pod["metadata"]["name"]
        self.core.patch_namespaced_pod_status(name, self.namespace, {"status": status})

    def _run_job(self, job):
        template = job["spec"]["template"]
        account = template["spec"]["serviceAccountName"]
        token = self.plane.kubectl("create", "token", "-n", self.namespace, account).stdout
        client = config.new_client_from_config_dict(self.plane.config(token.strip()))
        url = f"http://127.0.0.1:{self._service.server_port}"
        order = Order.of(given(template, "order"))
        order = dataclasses.replace(order, urls={"main": url}, timeout_seconds=100)
        kinds, times = ["SuccessCriteriaMet", "Complete"], {"completionTime": NOW}
        try:
            Rollout(Api(client, self.namespace), order, poll=0.1).run()
        except DavitError as error:
            self.failures.append(str(error))
            kinds, times = ["FailureTarget", "Failed"], {}
        conditions = [{"type": kind, "status": "True"} for kind in kinds]
        status = {"status": {"conditions": conditions, "startTime": NOW, **times}}
        self.batch.patch_namespaced_job_status(job["metadata"]["name"], self.namespace, status)


def _is_head(pod):
    return pod["metadata"]["labels"]["ray.io/node-type"] == "head"


def _is_ready(pod):
    return any(c["status"] == "True" for c in pod["status"].get("conditions", []))
