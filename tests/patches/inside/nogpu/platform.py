from vllm.platforms.interface import Platform, PlatformEnum


class NoGpuPlatform(Platform):
    _enum = PlatformEnum.OOT
    device_name = device_type = "cpu"
    dispatch_key = "CPU"
    dist_backend = "gloo"
    ray_device_key = "GPU"
    device_control_env_var = "CUDA_VISIBLE_DEVICES"

    @classmethod
    def import_kernels(cls):
        pass

    @classmethod
    def set_device(cls, device):
        pass

    @classmethod
    def check_and_update_config(cls, vllm_config):
        vllm_config.parallel_config.worker_cls = "nogpu.worker.NoGpuWorker"
        vllm_config.cache_config.block_size = 16
        vllm_config.scheduler_config.async_scheduling = False
