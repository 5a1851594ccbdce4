"""Remember the device and the dtype that torch chose, so that a rerun need not import it."""

import os
import platform
import sys
from importlib.metadata import version
from pathlib import Path

import psutil

from larf_dagster.basics.files import write_whole
from larf_dagster.basics.hashing import hash_value

_GPU_FILES = ("nvidia*", "kfd", "dxg")  # in /dev, for NVIDIA, AMD and WSL
_VARIABLES = ("CUDA_", "NVIDIA_", "HIP_", "ROCR_", "HSA_", "ATEN_", "PYTORCH_", "LD_")


def device_and_dtype(wanted: str | None, memo: Path) -> tuple[str, str]:
    """Return the wanted device, or else the best one, and the fastest dtype on it.

    The answer in `memo` holds until the machine restarts, or its GPUs or its torch change.
    """
    gpus = sorted(str(file) for name in _GPU_FILES for file in Path("/dev").glob(name))
    variables = {name: value for name, value in os.environ.items() if name.startswith(_VARIABLES)}
    machine = [platform.node(), psutil.boot_time(), gpus, variables]
    key = hash_value([wanted, machine, sys.prefix, version("torch"), version("larf-dagster")])
    known = memo.read_text(errors="replace") if memo.exists() else ""
    match known.split():
        case [*answer, seal] if "torch" not in sys.modules and seal == hash_value([key, answer]):
            return answer[0], answer[1]

    from larf_dagster.model.hardware import choose_device, fastest_dtype

    device = choose_device(wanted)
    dtype = fastest_dtype(device)
    if device == "cpu" and gpus and not wanted:  # the GPU's driver may work again next time
        memo.unlink(missing_ok=True)
    elif (text := f"{device} {dtype} {hash_value([key, [device, dtype]])}\n") != known:
        write_whole(memo, text.encode())
    return device, dtype
