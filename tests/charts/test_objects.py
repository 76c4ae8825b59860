"""What the chart renders for given values."""

import json
import shutil

import pytest

from tests.charts.tools import (
    CHART,
    HELMS,
    ONE_GPU,
    TWO_NODES,
    container,
    given,
    render,
    run,
    template,
)


def env(pod):
    return {variable["name"]: variable for variable in container(pod)["env"]}


def volume(pod, name):
    return next(volume for volume in pod["spec"]["volumes"] if volume["name"] == name)


def test_every_render_is_the_same_and_lints():
    assert len({template(TWO_NODES).stdout for _ in range(3)}) == 1
    assert render(TWO_NODES, helm="helm3") == render(TWO_NODES, helm="helm4")
    for path in CHART.rglob("templates/**/*.*"):
        assert not any(word in path.read_text() for word in ("lookup ", "randAlpha", "uuidv4"))
    for helm in HELMS.values():
        run(helm, "lint", "--strict", CHART, "-f", "-", input=json.dumps(TWO_NODES))


def test_the_head_takes_a_node_of_the_pool_with_most_gpus():
    pools = {
        "a": {"gpu": "L4", "nodes": 2, "gpusPerNode": 4},
        "b": {"gpu": "L4", "nodes": 3, "gpusPerNode": 8},
        "c": {"gpu": "L4", "gpusPerNode": 8},
    }
    manifest = render({**ONE_GPU, "pools": pools, "replicas": 2})
    first, second = manifest.all("RayCluster")
    assert first["spec"] == second["spec"]
    groups = {group["groupName"]: group["replicas"] for group in first["spec"]["workerGroupSpecs"]}
    assert groups == {"a": 2, "b": 2, "c": 1}
    assert [env(pod)["DAVIT_POOL"]["value"] for pod in manifest.nodes()] == ["b", "a", "b", "c"]
    gpus = [container(pod)["resources"]["limits"]["nvidia.com/gpu"] for pod in manifest.nodes()]
    assert gpus == ["8", "4", "8", "8"]


def test_pools_whose_names_kubernetes_refuses_stay_distinct():
    pools = {name: {"gpu": "L4", "nodes": 2} for name in ("a.b", "a_b", "A-b", "a-b", "headgroup")}
    groups = render({**ONE_GPU, "pools": pools}).one("RayCluster")["spec"]["workerGroupSpecs"]
    assert len({group["groupName"] for group in groups} - {"headgroup"}) == 5


def test_a_pool_adds_to_the_settings_for_all_pools():
    special = {
        "gpu": "L4",
        "gpuResource": "nvidia.com/gpu.shared",
        "rdma": {"resource": "rdma/ib"},
        "nodeSelector": {"rack": "2"},
        "tolerations": [{"key": "own"}],
        "runtimeClassName": "kata",
        "resources": {"limits": {"memory": "8Gi"}},
    }
    values = {
        **ONE_GPU,
        "pools": {"a": special, "b": {"gpu": "L4"}},
        "nodeSelector": {"zone": "x", "rack": "1"},
        "tolerations": [{"key": "all"}],
        "runtimeClassName": "nvidia",
        "resources": {"requests": {"cpu": 1.5}},
    }
    a, b = render(values).nodes()
    assert a["spec"]["nodeSelector"] == {"zone": "x", "rack": "2"}
    assert b["spec"]["nodeSelector"] == {"zone": "x", "rack": "1"}
    assert [t["key"] for t in b["spec"]["tolerations"]] == ["nvidia.com/gpu", "all"]
    assert [t["key"] for t in a["spec"]["tolerations"]][1:] == [
        special["gpuResource"],
        "all",
        "own",
    ]
    assert (a["spec"]["runtimeClassName"], b["spec"]["runtimeClassName"]) == ("kata", "nvidia")
    devices = {"nvidia.com/gpu.shared": "1", "rdma/ib": "1"}
    # The default request of 12Gi would be above that limit.
    assert container(a)["resources"] == {
        "requests": {"cpu": "1.5", **devices},
        "limits": {"memory": "8Gi", **devices},
    }
    assert container(b)["resources"]["requests"]["memory"] == "12Gi"


def test_a_rehearsal_needs_no_gpu_node():
    values = {
        **TWO_NODES,
        "nodeSelector": {"gpu": "yes"},
        "runtimeClassName": "nvidia",
        "resources": {"requests": {"memory": "1Ti"}},
        "rehearsal": {"enabled": True},
    }
    for pod in render(values).nodes():
        assert not {"nodeSelector", "runtimeClassName"} & pod["spec"].keys()
        assert container(pod)["resources"] == {"requests": {"cpu": "250m", "memory": "2Gi"}}
        assert env(pod)["DAVIT_REHEARSAL"]["value"] == "1"


def test_the_budgets_set_the_probes_and_the_grace_period():
    values = {
        **TWO_NODES,
        "startup": {"timeoutSeconds": 7200, "joinTimeoutSeconds": 600},
        "shutdown": {"graceSeconds": 900, "delaySeconds": 0},
    }
    manifest = render(values)
    for pod in manifest.nodes():
        probe = container(pod)["startupProbe"]
        assert probe["periodSeconds"] * probe["failureThreshold"] == 7200 + 600 + 60
        assert pod["spec"]["terminationGracePeriodSeconds"] == 930
        assert given(pod, "values")["shutdown"] == values["shutdown"]
    assert given(manifest.hook("q-rollout"), "order")["timeoutSeconds"] == 7860 + 930 + 1800


def test_only_a_replicas_own_pods_reach_rays_ports():
    client = {"podSelector": {"matchLabels": {"app": "chat"}}}
    values = {
        **TWO_NODES,
        "replicas": 2,
        "colocated": {"small": {"model": {"name": "a/b"}}},
        "networkPolicy": {"clients": [client]},
    }
    manifest = render(values)
    service = manifest.one("Service")["spec"]
    ports = {p["name"]: p["containerPort"] for p in container(manifest.nodes()[0])["ports"]}
    assert [ports[port["targetPort"]] for port in service["ports"]] == [8000, 8001]
    assert service["selector"]["ray.io/node-type"] == "head"
    for cluster in manifest.all("RayCluster"):
        name = cluster["metadata"]["name"]
        assert cluster["spec"]["authOptions"] == {"mode": "token"}
        policy = manifest.one("NetworkPolicy", name)["spec"]
        own, engines, metrics = policy["ingress"]
        assert policy["podSelector"] == {"matchLabels": {"ray.io/cluster": name}}
        assert own == {"from": [{"podSelector": policy["podSelector"]}]}
        assert [ports[rule["port"]] for rule in engines["ports"]] == [8000, 8001]
        assert [ports[rule["port"]] for rule in metrics["ports"]] == [9400]
        first, hooks = engines["from"]
        assert first == client
        labels = manifest.one("Pod")["metadata"]["labels"]
        assert hooks["podSelector"]["matchLabels"].items() <= labels.items()


def test_secrets_go_by_reference_to_the_pods_that_need_them():
    values = {**TWO_NODES, "hfToken": {"secretName": "hub"}, "apiKey": {"secretName": "key"}}
    manifest = render(values)
    for pod in manifest.nodes():
        source = env(pod)["VLLM_API_KEY"]["valueFrom"]["secretKeyRef"]
        assert source == {"name": "key", "key": "token", "optional": False}
    assert env(manifest.hook("q-plan"))["HF_TOKEN"]["valueFrom"]["secretKeyRef"]["optional"]
    assert list(env(manifest.hook("q-rollout"))) == ["NVIDIA_VISIBLE_DEVICES"]
    assert not manifest.all("Secret") + manifest.all("ConfigMap")


@pytest.mark.parametrize(("values", "mode"), [(ONE_GPU, "Once"), (TWO_NODES, "Many")])
def test_a_new_claim_suits_the_number_of_pods(values, mode):
    manifest = render({**values, "cache": {"size": "1Ti"}})
    assert manifest.one("PersistentVolumeClaim")["spec"]["accessModes"] == [f"ReadWrite{mode}"]
    for pod in manifest.nodes():
        assert volume(pod, "davit-cache")["persistentVolumeClaim"] == {"claimName": "q-cache"}
    # The planner runs before that claim is made.
    assert "emptyDir" in volume(manifest.hook("q-plan"), "davit-cache")


def test_the_planner_runs_on_a_gpu_node_only_to_read_volumes():
    values = {**ONE_GPU, "nodeSelector": {"gpu": "yes"}}
    assert "nodeSelector" not in render(values).hook("q-plan")["spec"]
    manifest = render({**values, "cache": {"existingClaim": "models"}})
    planner = manifest.hook("q-plan")
    assert planner["spec"]["nodeSelector"] == {"gpu": "yes"}
    assert volume(planner, "davit-cache")["persistentVolumeClaim"] == {"claimName": "models"}
    assert "limits" not in container(planner)["resources"]
    assert "nodeSelector" not in manifest.hook("q-rollout")["spec"]


def test_queues_get_the_rayclusters_and_not_the_hooks():
    scheduling = {"kueueQueue": "k", "volcanoQueue": "v", "priorityClassName": "high"}
    manifest = render({**ONE_GPU, "scheduling": scheduling})
    labels = manifest.one("RayCluster")["metadata"]["labels"]
    assert (labels["kueue.x-k8s.io/queue-name"], labels["volcano.sh/queue-name"]) == ("k", "v")
    assert manifest.nodes()[0]["spec"]["priorityClassName"] == "high"
    assert not any(
        "kueue.x-k8s.io/queue-name" in j["metadata"]["labels"] for j in manifest.all("Job")
    )


def test_the_route_goes_to_the_services_port():
    route = {"enabled": True, "parentRefs": [{"name": "public"}]}
    manifest = render({**ONE_GPU, "httpRoute": route, "service": {"port": 80}})
    (rule,) = manifest.one("HTTPRoute")["spec"]["rules"]
    assert rule == {"backendRefs": [{"name": "q", "port": 80}], "timeouts": {"request": "0s"}}
    assert given(manifest.one("Pod"), "urls") == {"main": "http://q.default.svc:80"}


def test_security_contexts_are_laid_over_the_defaults():
    values = {
        **ONE_GPU,
        "podSecurityContext": {"fsGroup": "auto", "runAsUser": 1000660000},
        "securityContext": {"readOnlyRootFilesystem": False, "capabilities": {"add": ["IPC_LOCK"]}},
    }
    for pod in render(values).templates():
        assert "fsGroup" not in pod["spec"]["securityContext"]
        assert pod["spec"]["securityContext"]["runAsUser"] == 1000660000
        context = container(pod)["securityContext"]
        assert context["readOnlyRootFilesystem"] is False
        assert context["capabilities"] == {"add": ["IPC_LOCK"], "drop": ["ALL"]}


@pytest.mark.parametrize(
    ("setting", "image"),
    [("tag=20260101", "davit:20260101"), ("tag=a,image.digest=sha256:0", "davit@sha256:0")],
)
def test_the_image(setting, image):
    pods = render(ONE_GPU, f"--set=image.{setting}").templates()
    assert {container(pod)["image"] for pod in pods} == {image}


def test_two_aliases_in_a_parent_chart_do_not_collide(tmp_path):
    shutil.copytree(CHART, tmp_path / "charts/davit")
    aliases = [{"name": "davit", "version": "*", "alias": alias} for alias in ("big", "small")]
    chart = {"apiVersion": "v2", "name": "parent", "version": "1.0.0", "dependencies": aliases}
    (tmp_path / "Chart.yaml").write_text(json.dumps(chart))
    manifest = render({"big": TWO_NODES, "small": ONE_GPU, "global": {"a": 1}}, chart=tmp_path)
    assert {s["metadata"]["name"] for s in manifest.all("Service")} == {"q-big", "q-small"}
