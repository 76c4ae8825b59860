"""The few calls that a rollout makes to the API server, in one namespace."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Mapping
from http import HTTPStatus
from typing import Any

from kubernetes import client, config
from kubernetes.client.exceptions import ApiException
from urllib3.exceptions import HTTPError

from davit.errors import Failure, Fault, Refusal

Object = dict[str, Any]

MANAGER = "davit-rollout"
QUEUE_FIELDS = ("suspend", "managedBy")
"""The fields of a RayCluster's spec that belong to Kueue."""
OUTAGE_SECONDS = 120
"""A rollout can take hours, and outlasts a restart of the API server that is shorter than this."""


class Api:
    def __init__(self, api_client: client.ApiClient, namespace: str) -> None:
        self._core = client.CoreV1Api(api_client)
        self._custom = client.CustomObjectsApi(api_client)
        self._namespace = namespace
        self._rayclusters = ("ray.io", "v1", namespace, "rayclusters")

    @classmethod
    def connect(cls, namespace: str) -> Api:
        try:
            config.load_incluster_config()
        except config.ConfigException as error:
            fix = "this command runs in the chart's hook Job: use `helm upgrade`"
            raise Refusal(Fault("", f"not in a pod with a token: {error}", fix)) from None
        return cls(client.ApiClient(), namespace)

    def exists(self, resource: str, name: str) -> bool:
        read = {
            "persistentvolumeclaims": self._core.read_namespaced_persistent_volume_claim,
            "serviceaccounts": self._core.read_namespaced_service_account,
        }[resource]
        return _call(read, name, self._namespace) is not None

    def cluster(self, name: str) -> Object | None:
        return _call(self._custom.get_namespaced_custom_object, *self._rayclusters, name)

    def pods(self, cluster: str) -> list[Object]:
        selector = f"ray.io/cluster={cluster},ray.io/is-ray-node=yes"
        found = _call(self._core.list_namespaced_pod, self._namespace, label_selector=selector)
        return list(found["items"]) if found else []

    def delete_pod(self, pod: Mapping[str, Any]) -> None:
        """Deletes this very pod, and not a successor of the same name."""
        name, uid = pod["metadata"]["name"], pod["metadata"]["uid"]
        options = client.V1DeleteOptions(preconditions=client.V1Preconditions(uid=uid))
        _call(self._core.delete_namespaced_pod, name, self._namespace, body=options)

    def set_spec(self, name: str, spec: Mapping[str, Any]) -> None:
        def replace(cluster: Object) -> None:
            kept = {key: cluster["spec"][key] for key in QUEUE_FIELDS if key in cluster["spec"]}
            cluster["spec"] = {**spec, **kept}

        def disown(cluster: Object) -> None:
            """Else a later server-side apply, as Helm 4's, would conflict with what was written."""
            entries = cluster["metadata"].get("managedFields", [])
            others = [entry for entry in entries if entry["manager"] != MANAGER]
            cluster["metadata"]["managedFields"] = others or [{}]

        self._update(name, replace)
        self._update(name, disown)

    def _update(self, name: str, change: Callable[[Object], None]) -> None:
        """Reads again after a conflict: the operator writes the status all the time."""
        while cluster := self.cluster(name):
            change(cluster)
            write = self._custom.replace_namespaced_custom_object
            options = {"field_manager": MANAGER, "field_validation": "Strict"}
            if _call(write, *self._rayclusters, name, cluster, **options):
                return
            time.sleep(0.2)


def _call(method: Callable[..., Any], *args: Any, **options: Any) -> Object | None:
    """The reply as plain JSON, or None if the object is gone or has changed."""
    deadline = time.monotonic() + OUTAGE_SECONDS
    while True:
        try:
            reply = method(*args, **options, _preload_content=False, _request_timeout=30)
            status, body = reply.status, reply.data
        except ApiException as error:
            status, body = error.status or HTTPStatus.SERVICE_UNAVAILABLE, error.body or str(error)
        except HTTPError as error:
            status, body = HTTPStatus.SERVICE_UNAVAILABLE, str(error)
        if status < HTTPStatus.MULTIPLE_CHOICES:
            return dict(json.loads(body))
        if status in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
            return None
        passing = status == HTTPStatus.TOO_MANY_REQUESTS or status >= 500
        if not passing or time.monotonic() > deadline:
            raise Failure(_fault(status, body))
        time.sleep(2)


def _fault(status: int, body: str | bytes) -> Fault:
    try:
        message = json.loads(body)["message"]
    except (ValueError, KeyError, TypeError):
        message = str(body)
    if status in (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_ENTITY):
        fix = "correct that field in the values; this replica has not been touched"
    elif status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        fix = "allow the hook Job's Role in the cluster's policies, and upgrade again"
    else:
        fix = "let the hook Job's pod reach the API server, and upgrade again"
    return Fault("API server", message, fix)
