"""Lets vLLM start with no GPU. The dist-info folder beside this file registers it."""

from vllm.platforms.interface import Platform, PlatformEnum


class StandInPlatform(Platform):
    _enum = PlatformEnum.OOT
    device_name = device_type = "cpu"

    @classmethod
    def check_and_update_config(cls, vllm_config):
        # Not by a flag: with one, 0.11 refuses asynchronous scheduling.
        executor = "stand_in_executor.StandInExecutor"
        vllm_config.parallel_config.distributed_executor_backend = executor
        vllm_config.cache_config.block_size = 16


def register():
    return "stand_in_platform.StandInPlatform"
