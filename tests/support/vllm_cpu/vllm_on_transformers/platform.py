from vllm.platforms.cpu import CpuPlatform


class Platform(CpuPlatform):
    @classmethod
    def import_kernels(cls):
        pass

    @classmethod
    def uses_standalone_cpu_model_runner(cls):
        return True

    @classmethod
    def check_and_update_config(cls, config):
        config.parallel_config.worker_cls = f"{__package__}.worker.Worker"
        config.scheduler_config.async_scheduling = False
