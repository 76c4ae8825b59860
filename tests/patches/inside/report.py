"""What the hook has done to this process."""

import importlib
import sys

# It links to the GPU driver. vLLM 0.8.5 does without it only if it is not there at all.
sys.modules.setdefault("vllm.cumem_allocator", None)


def verify():
    import davit_patches

    return {status.id: status.state for status in davit_patches.verify()}


def applied(modules):
    """The patches on those of these modules that this release has, and on any other module."""
    for name in modules:
        try:
            importlib.import_module(name)
        except ModuleNotFoundError as error:
            assert name.startswith(error.name), error
    loaded = filter(None, list(sys.modules.values()))
    found = (vars(module).get("__davit_patches__", ()) for module in loaded)
    return sorted({name for names in found for name in names})


def version():
    import vllm

    return vllm.__version__


def wrapped_by_davit(module, path):
    """Whether a function, such as "Worker.init_device", is Davit's and not upstream's."""
    value = importlib.import_module(module)
    for name in path.split("."):
        value = getattr(value, name)
    return "davit_patches" in value.__code__.co_filename


def in_workers():
    """The patches on Ray in a worker of each node, which has a runtime_env as vLLM's do."""
    import ray

    @ray.remote(num_cpus=0, runtime_env={"env_vars": {"VLLM_EXAMPLE": "1"}})
    def patches():
        from ray._common.usage import usage_lib

        return getattr(usage_lib, "__davit_patches__", ())

    ips = [node["NodeManagerAddress"] for node in ray.nodes() if node["Alive"]]
    refs = {ip: patches.options(resources={f"node:{ip}": 0.001}).remote() for ip in ips}
    return {ip: ray.get(ref) for ip, ref in refs.items()}
