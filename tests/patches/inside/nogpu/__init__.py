"""Stands in for the GPU on the old releases, which Davit's simulated GPUs do not support."""


def register():
    return "nogpu.platform.NoGpuPlatform"
