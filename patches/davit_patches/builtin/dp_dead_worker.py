"""With Ray data parallelism, a server whose engine has died goes on saying that it is healthy.

When a worker dies, its engine's `run` raises, and the engine's actor lives on. From 0.20.0 vLLM's
monitor expects only a dead actor, so the exception ends the monitor's thread. Before that, nothing
watches the actors at all. Either way we hand the news to vLLM's own shutdown path.
"""

from __future__ import annotations

import copy
import threading
import weakref
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import Any

from davit_patches.api import Patch, Target, wrap

POLL_SECONDS = 1


def mend_monitor(utils: ModuleType) -> None:
    def monitor(original: Callable[..., Any], manager: Any) -> None:
        try:
            original(manager)
        except Exception as error:
            if manager.manager_stopped.is_set():
                return
            utils.logger.error("A data-parallel engine failed; shutting down. %s", error)
            # With several API servers, this name is what makes their supervisor exit.
            manager.failed_proc_name = "Ray actor"
            manager.shutdown()

    wrap(utils.CoreEngineActorManager, "monitor_engine_liveness", monitor, ["self"])


def watch(
    manager: Any,
    logger: Any,
    on_failure: Callable[[], None],
    stopped: Callable[[], bool],
    scaling: Callable[[], bool] = lambda: False,
) -> None:
    """Call `on_failure`, in a thread, if an engine that the manager still counts on fails."""
    import ray

    def failure() -> Exception | None:
        running = {
            actor._actor_id for actor in manager.local_engine_actors + manager.remote_engine_actors
        }
        refs = [ref for ref in manager.get_run_refs() if ref.task_id().actor_id() in running]
        try:
            ray.get(ray.wait(refs, num_returns=len(refs), timeout=0)[0] if refs else [])
        except Exception as error:
            return error
        return None

    def loop() -> None:
        pause = threading.Event()
        # After `ray.shutdown()`, any call to Ray would start a new cluster.
        while not pause.wait(POLL_SECONDS) and not stopped() and ray.is_initialized():
            # Engines that are scaled away end too, a moment before the manager drops them.
            error = None if scaling() else failure()
            if error and not stopped() and not scaling():
                logger.error("A data-parallel engine failed; shutting down. %s", error)
                on_failure()
                return

    threading.Thread(target=loop, daemon=True, name="DavitEngineMonitor").start()


def add_monitor_to_client(core_client: ModuleType) -> None:
    """For one API server, or a program that embeds vLLM: the client owns the engines."""
    being_scaled: list[Any] = []

    def start(original: Callable[..., Any], client: Any) -> None:
        original(client)
        resources = client.resources
        if not hasattr(resources.engine_manager, "get_run_refs"):
            return
        # A weak reference, since collecting the client is one way to shut its engines down.
        reference = weakref.ref(client)

        def shut_down() -> None:
            resources.engine_dead = True
            if (alive := reference()) is not None:
                alive.shutdown()

        watch(
            resources.engine_manager,
            core_client.logger,
            shut_down,
            stopped=lambda: resources.engine_dead,
            scaling=lambda: reference() in being_scaled,
        )

    async def scale(original: Callable[..., Any], client: Any, *args: Any, **kwargs: Any) -> Any:
        being_scaled.append(client)
        try:
            return await original(client, *args, **kwargs)
        finally:
            being_scaled.remove(client)

    wrap(core_client.MPClient, "start_engine_core_monitor", start, ["self"])
    wrap(core_client.DPLBAsyncMPClient, "scale_elastic_ep", scale, ["self"])


def add_monitor_to_supervisor(utils: ModuleType) -> None:
    """For several API servers: their supervisor watches processes, so we show it one more."""

    def wait(
        original: Callable[..., Any],
        api_server_manager: Any,
        engine_manager: Any = None,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        if not hasattr(engine_manager, "get_run_refs"):
            return original(api_server_manager, engine_manager, *args, **kwargs)
        from multiprocessing import Pipe

        sentinel, alive = Pipe(duplex=False)
        engines = SimpleNamespace(name="EngineCore on Ray", pid=None, exitcode=1, sentinel=sentinel)
        servers = copy.copy(api_server_manager)
        servers.processes = [*servers.processes, engines]
        done = threading.Event()
        watch(engine_manager, utils.logger, lambda: alive.send(None), stopped=done.is_set)
        try:
            return original(servers, engine_manager, *args, **kwargs)
        finally:
            done.set()

    wrap(utils, "wait_for_completion_or_failure", wait, ["api_server_manager", "engine_manager"])


PATCH = Patch(
    symptom="With `--data-parallel-backend ray`, requests hang and `/health` stays 200 after "
    "`EngineCore encountered a fatal error`",
    remedy="Fails the open requests and takes the server down, so that it can be restarted.",
    upstream="https://github.com/vllm-project/vllm/blob/v0.35.0/vllm/v1/engine/utils.py#L1117",
    retire="When vLLM's monitor handles `RayTaskError`, and older releases are unsupported.",
    targets=[
        Target(
            "vllm.v1.engine.utils",
            mend_monitor,
            since="0.20.0",
            marks=["def monitor_engine_liveness(", "self.manager_stopped", "self.failed_proc_name"],
        ),
        Target(
            "vllm.v1.engine.core_client",
            add_monitor_to_client,
            since="0.10.1",
            fixed="0.20.0",
            marks=["or not engine_manager.processes", "resources.engine_dead"],
        ),
        Target(
            "vllm.v1.utils",
            add_monitor_to_supervisor,
            since="0.10.1",
            fixed="0.20.0",
            marks=["_, actor_run_refs = ray.wait(", "for proc in api_server_manager.processes"],
        ),
    ],
)
