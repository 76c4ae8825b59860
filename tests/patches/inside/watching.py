"""vLLM's real client and engine manager, around Ray actors that end on cue."""

import asyncio
import time
import weakref
from multiprocessing import Pipe
from threading import Event, Thread
from types import SimpleNamespace

import ray
import zmq
from vllm.v1.engine.core_client import BackgroundResources, DPLBAsyncMPClient
from vllm.v1.engine.utils import CoreEngineActorManager
from vllm.v1.utils import wait_for_completion_or_failure


def start_manager():
    @ray.remote(num_cpus=0, max_concurrency=2)
    class Engine:
        def __init__(self):
            self.failed = Event()

        def run(self):
            self.failed.wait()
            raise RuntimeError("a worker died")

        def fail(self):
            self.failed.set()

    engines = [Engine.remote(), Engine.remote()]
    manager = object.__new__(CoreEngineActorManager)
    vars(manager).update(
        local_engine_actors=engines[:1],
        remote_engine_actors=engines[1:],
        run_refs=[engine.run.remote() for engine in engines],
        created_placement_groups=[],
        manager_stopped=Event(),
        failed_proc_name=None,
    )
    ray.get([engine.__ray_ready__.remote() for engine in engines])
    return manager


def start_client():
    manager = start_manager()
    client = object.__new__(DPLBAsyncMPClient)
    client.resources = BackgroundResources(ctx=zmq.Context(), engine_manager=manager)
    client._finalizer = weakref.finalize(client, client.resources)
    client.start_engine_core_monitor()
    return client, manager


def scale_down(client, manager):
    """In vLLM's order: the engine is told to end, and only then does the manager drop it."""

    async def end_one(*sizes):
        manager.remote_engine_actors[0].fail.remote()
        await asyncio.sleep(2.5)
        manager.remote_engine_actors.pop()

    client.core_engines = [b"0", b"1"]
    client.vllm_config = SimpleNamespace(
        parallel_config=SimpleNamespace(data_parallel_backend="ray")
    )
    client._scale_down_elastic_ep = end_one
    asyncio.run(client.scale_elastic_ep(1))


def client_notices(event, watch):
    """Whether the client counts its engines as dead within `watch` seconds of the event."""
    client, manager = start_client()
    engine = manager.remote_engine_actors[0]
    try:
        if event == "scaled down":
            scale_down(client, manager)
        elif event == "actor killed":
            ray.kill(engine)
        else:
            engine.fail.remote()
        ray.wait(manager.run_refs[1:])
        deadline = time.monotonic() + watch
        while not client.resources.engine_dead and time.monotonic() < deadline:
            time.sleep(0.1)
        return client.resources.engine_dead
    finally:
        client.shutdown()


def supervisor_notices(watch):
    """What the supervisor of several API servers raises within `watch` s of an engine's failure."""
    manager, errors = start_manager(), []
    sentinel, running = Pipe(duplex=False)
    server = SimpleNamespace(name="ApiServer_0", pid=0, exitcode=1, sentinel=sentinel)

    def supervise():
        try:
            servers = SimpleNamespace(processes=[server], close=lambda: None)
            wait_for_completion_or_failure(api_server_manager=servers, engine_manager=manager)
        except Exception as error:
            errors.append(str(error))

    thread = Thread(target=supervise, daemon=True)
    thread.start()
    manager.remote_engine_actors[0].fail.remote()
    ray.wait(manager.run_refs[1:])
    thread.join(watch)
    noticed = errors[0] if errors else None
    running.close()
    for engine in manager.local_engine_actors + manager.remote_engine_actors:
        ray.kill(engine)
    return noticed
