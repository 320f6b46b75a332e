"""Run-time settings, from POSEFUSE_* environment variables. No stage lists them, so changing one retrains nothing."""

import os
import shlex
from typing import Literal, Self

from pydantic import Field, field_validator

from posefuse.plumbing.settings import Settings
from posefuse.plumbing.threads import usable_cores


class Runtime(Settings):
    # A free GPU if there is one, or else the CPU.
    device: str = Field("auto", pattern=r"^(auto|cpu|cuda(:\d+)?)$")
    # bf16 where the hardware has it; else fp16 on a GPU and fp32 on a CPU.
    precision: Literal["auto", "bf16", "fp16", "fp32"] = "auto"
    # The fused kernels, for a network that has them, on Ampere and newer in bf16. With "fused", they are not timed
    # against the compiled backend first. Triton's interpreter runs them on a CPU.
    kernels: Literal["auto", "fused", "plain", "interpreted"] = "auto"
    # torch.compile for the repeated blocks of the plain path; by default on GPUs.
    compile: Literal["auto", "on", "off"] = "auto"
    # Replay each step as a CUDA graph.
    graphs: Literal["on", "off"] = "on"
    # Hold the crops on the device, or read them for each batch.
    store: Literal["auto", "hold", "stream"] = "auto"
    # Threads for converting and reading.
    workers: int = Field(default_factory=lambda: min(usable_cores(), 32), ge=1, le=256)
    # By default, so that checkpoints take about 1% of the time.
    checkpoint_seconds: float | None = Field(None, ge=0)
    # Arguments for torchrun, to share a training among processes.
    torchrun: str = ""
    # How many trainings or evaluations run at once. By default, one for each GPU, or what suits the CPU.
    jobs: int | None = Field(None, ge=1)
    # Options for sbatch. With any, trainings and evaluations are Slurm jobs.
    slurm: str = ""

    @field_validator("torchrun", "slurm")
    @classmethod
    def _splits_into_words(cls, options: str) -> str:
        shlex.split(options)
        return options

    def set_up_triton(self) -> None:
        """Before the kernels are imported, which is when Triton reads this."""
        if self.kernels == "interpreted":
            os.environ["TRITON_INTERPRET"] = "1"

    @classmethod
    def from_environment(cls) -> Self:
        values = {name: value for name in cls.model_fields if (value := os.environ.get(f"POSEFUSE_{name.upper()}"))}
        return cls.parse(values, "the POSEFUSE_ environment variables: ")
