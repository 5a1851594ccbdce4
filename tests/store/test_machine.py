"""The remembered device and dtype."""

import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from larf_dagster.model import hardware
from larf_dagster.store import machine

MEMO = Path("hardware.txt")


@pytest.fixture
def torch_says(monkeypatch):
    """Act as a process that has yet to import torch, on a machine with no GPU."""
    says = SimpleNamespace(device="cpu")
    monkeypatch.setattr(machine, "sys", SimpleNamespace(modules={}, prefix=sys.prefix))
    monkeypatch.setattr(machine, "_GPU_FILES", ())
    monkeypatch.setattr(machine.psutil, "boot_time", lambda: 1)
    monkeypatch.setattr(hardware, "choose_device", lambda wanted: wanted or says.device)
    monkeypatch.setattr(hardware, "fastest_dtype", {"cpu": "float32", "cuda": "bfloat16"}.get)
    return says


CHANGES = {
    "a restart": lambda patch: patch.setattr(machine.psutil, "boot_time", lambda: 2),
    "another host": lambda patch: patch.setattr(machine.platform, "node", lambda: "other"),
    "another torch": lambda patch: patch.setattr(machine, "version", lambda _: "99"),
    "a new GPU": lambda patch: patch.setattr(machine, "_GPU_FILES", ("null",)),
    "a visible GPU": lambda patch: patch.setenv("CUDA_VISIBLE_DEVICES", "7"),
    "torch in use": lambda patch: patch.setitem(machine.sys.modules, "torch", None),
    "an edit": lambda _: MEMO.write_text(MEMO.read_text().replace("32", "16")),
    "damage": lambda _: MEMO.write_bytes(b"\xff"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_torch_is_asked_again_only_after_a_change(torch_says, monkeypatch, change):
    machine.device_and_dtype(None, MEMO)
    torch_says.device = "cuda"
    assert machine.device_and_dtype(None, MEMO) == ("cpu", "float32")
    CHANGES[change](monkeypatch)
    assert machine.device_and_dtype(None, MEMO) == ("cuda", "bfloat16")
    assert machine.device_and_dtype("cpu", MEMO) == ("cpu", "float32")


def test_a_gpu_that_did_not_work_is_tried_again(torch_says, monkeypatch):
    monkeypatch.setattr(machine, "_GPU_FILES", ("null",))
    assert machine.device_and_dtype(None, MEMO)[0] == "cpu"
    torch_says.device = "cuda"
    assert machine.device_and_dtype(None, MEMO)[0] == "cuda"
