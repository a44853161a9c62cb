"""Every choice that depends on the hardware.

Each is a function of plain values, a ``Machine`` or a device type, so that a test on any host can force each branch.
"""

import os
import re
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import torch

from lit_s2s.errors import InputError, log, suggest

HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")
HAS_AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
HAS_BF16 = bool(torch.cpu.get_capabilities().get("avx512_bf16"))

PRECISIONS = {
    "32-true": torch.float32,
    "bf16-mixed": torch.bfloat16,
    "16-mixed": torch.float16,
    "bf16-true": torch.bfloat16,
    "16-true": torch.float16,
    "64-true": torch.float64,
}
_SHORT_NAMES = {"None": "32-true", "32": "32-true", "64": "64-true", "16": "16-mixed", "bf16": "bf16-mixed"}


@dataclass(frozen=True, kw_only=True)
class Machine:
    gpu: Literal["cuda", "mps"] | None = None
    gpu_count: int = 0
    gpu_bf16: bool = False  # native; emulated bf16 is several times slower than float32
    cpu_bf16: bool = False
    cpu_int8: bool = False  # torch has fast int8 products on x86 alone
    cpu_vnni: bool = False  # a product of int8 vectors takes one instruction, and not three
    nccl: bool = False  # Windows has none


@cache
def this_machine() -> Machine:
    """This initialises CUDA, after which a notebook cannot fork. So a task never calls it."""
    has_vnni = any(torch.cpu.get_capabilities().get(name) for name in ("avx512_vnni", "avx_vnni"))
    cpu: dict[str, Any] = {"cpu_bf16": HAS_BF16, "cpu_int8": HAS_ONEDNN, "cpu_vnni": has_vnni}
    if torch.cuda.is_available():
        return Machine(
            gpu="cuda",
            gpu_count=torch.cuda.device_count(),
            gpu_bf16=torch.cuda.is_bf16_supported(including_emulation=False),
            nccl=torch.distributed.is_available() and torch.distributed.is_nccl_available(),
            **cpu,
        )
    if torch.backends.mps.is_available():
        return Machine(gpu="mps", gpu_count=1, **cpu)
    return Machine(**cpu)


def choose_accelerator(machine: Machine, accelerator: str, devices: object, *, is_demo: bool = False) -> str:
    """The device type to run on."""
    if accelerator not in ("auto", "gpu", "cuda", "mps"):
        return accelerator
    if accelerator != "auto" and (machine.gpu is None or accelerator not in ("gpu", machine.gpu)):
        raise InputError(
            f"`trainer.accelerator={accelerator}` needs a GPU, and torch {torch.__version__} finds none of that "
            "kind. Check the driver and the build of torch, or set `trainer.accelerator=cpu`."
        )
    needed = _gpus_needed(devices)
    if machine.gpu and needed <= machine.gpu_count:
        return machine.gpu
    if machine.gpu is None:
        if is_demo and needed > 1:
            log.info("This machine has no GPU, so the demo runs on %d CPU processes.", needed)
        return "cpu"

    shortage = f"`trainer.devices={devices}` needs {needed} GPUs, and this machine has {machine.gpu_count}."
    fewer = f"`trainer.devices={machine.gpu_count}`"
    if accelerator == "auto" and isinstance(devices, int) and (is_demo or machine.gpu == "mps"):
        log.warning("%s This runs on %d CPU processes instead; %s uses the GPU.", shortage, needed, fewer)
        return "cpu"
    raise InputError(f"{shortage} Set {fewer}, or `trainer.accelerator=cpu` for CPU processes.")


def _gpus_needed(devices: object) -> int:
    """Lightning takes a count, or the GPUs' numbers as a list or as "0,1"."""
    numbers = [int(number) for number in re.findall(r"-?\d+", str(devices))]
    is_list = isinstance(devices, list) or "," in str(devices)
    return max(numbers, default=0) + (1 if is_list else 0)


def choose_device(machine: Machine, name: str | torch.device) -> torch.device:
    """One device, by torch's name for it. "auto" is the GPU if there is one."""
    try:
        device = torch.device((machine.gpu or "cpu") if name == "auto" else name)
    except (RuntimeError, TypeError):
        raise InputError(f"There is no device {name!r}. Choose from: auto, cpu, cuda, cuda:N, mps.") from None
    if device.type in ("cuda", "mps") and (device.type != machine.gpu or (device.index or 0) >= machine.gpu_count):
        raise InputError(f"torch {torch.__version__} finds no device {device} on this machine. Set device='auto'.")
    return device


def choose_precision(
    machine: Machine, device_type: str, asked: object, takes_fp16: Callable[[], bool], *, training: bool
) -> str:
    """Lightning's full name for a precision that works. "auto" is the fastest one that the device has.

    ``takes_fp16`` is called only if it matters, because it may have to fetch the model's config.
    """
    if asked != "auto":
        check_precision(name := _SHORT_NAMES.get(str(asked), str(asked)), device_type, takes_fp16, training=training)
        if (name, device_type) == ("16-mixed", "cpu"):
            log.warning("Lightning has no 16-mixed for CPUs, so this runs in bf16-mixed.")
            return "bf16-mixed"
        return name
    if (device_type == "cpu" and machine.cpu_bf16) or (device_type == "cuda" and machine.gpu_bf16):
        return "bf16-mixed"
    return "16-mixed" if device_type == "cuda" and takes_fp16() else "32-true"


def choose_for_inference(
    device: str | torch.device, precision: str, takes_fp16: Callable[[], bool]
) -> tuple[torch.device, str]:
    machine = this_machine() if str(device) != "cpu" or precision == "auto" else Machine()
    device = choose_device(machine, device)
    return device, choose_precision(machine, device.type, precision, takes_fp16, training=False)


def runs_int8(machine: Machine, device: object) -> bool:
    """If not, the caller runs in float32. Either way it runs on the CPU."""
    if str(device) not in ("auto", "cpu"):
        raise InputError("int8 is for CPUs. On a GPU, `trainer.precision=auto` is the fastest.")
    if not machine.cpu_int8:
        log.warning(
            "torch has no fast int8 for this processor, so this runs in float32. onnxruntime has: "
            "lit-s2s export MODEL --to onnx --int8."
        )
    elif not machine.cpu_vnni:
        log.warning("This processor has no VNNI instructions, so int8 may be slower than float32. Time both.")
    return machine.cpu_int8


def autocast(device: torch.device, precision: str) -> AbstractContextManager[object]:
    return torch.autocast(device.type, PRECISIONS[precision]) if precision.endswith("mixed") else nullcontext()


def weight_dtype(precision: str) -> torch.dtype:
    return PRECISIONS[precision] if precision.endswith("true") else torch.float32


def check_precision(precision: str, device_type: str, takes_fp16: Callable[[], bool], *, training: bool) -> None:
    if precision.startswith("transformer-engine"):
        raise InputError(
            f"The precision {precision} replaces a model's layers with its own, which lit_s2s cannot save or load. "
            "Set the precision to bf16-mixed."
        )
    if precision == "int8":
        raise InputError("int8 weights can only predict. Use lit_s2s.Predictor, lit-s2s predict or lit-s2s evaluate.")
    if precision not in PRECISIONS:
        raise InputError(f"There is no precision {precision!r}. {suggest(precision, ['auto', *PRECISIONS])}")
    if precision.startswith("16") and not takes_fp16():
        raise InputError("T5 and mT5 overflow in fp16. Set the precision to bf16-mixed, or to 32-true.")
    if precision == "16-true" and training:
        raise InputError("In 16-true, AdamW's state underflows and training diverges. Set the precision to 16-mixed.")
    if precision == "64-true" and device_type == "mps":
        raise InputError("Apple's GPU has no float64. Set the precision to 32-true, or run on the CPU.")


def choose_backend(machine: Machine, device_type: str) -> Literal["nccl", "gloo"]:
    return "nccl" if device_type == "cuda" and machine.nccl else "gloo"


def has_fused_optimizer(device_type: str, precision: str) -> bool:
    """On Apple's GPU, the fused step of older torch releases ignores the loss scale and has no bf16."""
    return device_type in ("cpu", "cuda") or (device_type == "mps" and precision in ("32-true", "bf16-mixed"))


def has_fused_attention_dropout(device_type: str) -> bool:
    """With dropout, torch's attention falls back to a slow path on a CPU, and can raise on Apple's GPU."""
    return device_type not in ("cpu", "mps")


def onednn_beats_mkl(rows: int) -> bool:
    """For a float32 linear layer, which torch gives to MKL.

    With AVX-512, MKL is the slower one on AMD processors. With AVX2 alone it is the faster, unless there are few rows.
    """
    return HAS_AVX512 or rows <= 128


def is_bound_by_launches(device_type: str) -> bool:
    """Whether small operations cost more to launch than to compute, so that fewer and larger ones are faster."""
    return device_type != "cpu"


def expect_many_shapes() -> None:
    """For the whole process. Nearly every batch of text has a new shape, for which cuDNN's attention builds a plan and
    oneDNN a kernel. oneDNN's are quick to build, but by default its two caches keep a gigabyte of them.
    """
    torch.backends.cuda.enable_cudnn_sdp(False)
    for name in ("LRU_CACHE_CAPACITY", "ONEDNN_PRIMITIVE_CACHE_CAPACITY"):
        os.environ.setdefault(name, "128")


def steps_between_signal_checks(device_type: str, ranks: int) -> int:
    """Ranks agree on a signal by exchanging a number. To read it, the host must wait for the GPU."""
    return 10 if ranks > 1 and device_type != "cpu" else 1
