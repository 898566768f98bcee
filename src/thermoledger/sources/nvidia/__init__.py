"""NVIDIA GPUs, through NVML or nvidia-smi."""
