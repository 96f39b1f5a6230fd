"""Finding a machine's GPUs, in made-up file systems."""

import pytest

from perfboard.runner import machine
from perfboard.runner.machine import Gpus, find_gpus

CARD = "proc/driver/nvidia/gpus/0000:{}:00.0/information"
VERSION = {"proc/driver/nvidia/version": "NVRM version: Module for x86_64  580.1.04  Release\nGCC version: 13.3.0 \n"}
H100 = Gpus("NVIDIA H100 80GB", {"nvidia-driver": "580.1.04"})
ANSWERS, FAILS = "echo 'NVIDIA H100 80GB, 580.1.04'", "echo 'no driver, try again'; exit 9"


@pytest.mark.parametrize(
    ("files", "smi", "found"),
    [
        ({"proc/sys/kernel/osrelease": "6.8\n"}, ANSWERS, Gpus("", {})),
        (VERSION | {CARD.format(n): "Model: \t\t NVIDIA H100 80GB\nIRQ: 1\n" for n in (17, 18)}, FAILS, H100),
        (VERSION | {CARD.format(17): "Model: \t Unknown\n", "dev/nvidiactl": ""}, ANSWERS, H100),
        ({"dev/dxg": ""}, ANSWERS, H100),
        ({"dev/dxg": ""}, None, Gpus("", {})),
        (VERSION | {"dev/nvidiactl": ""}, FAILS, Gpus("", {})),
        (
            {"sys/bus/pci/drivers/amdgpu/0/product_name": "AMD Instinct\n", "proc/sys/kernel/osrelease": "6.8\n"},
            None,
            Gpus("AMD Instinct", {"amdgpu-driver": "6.8"}),
        ),
    ],
)
def test_models_and_drivers(tmp_path, monkeypatch, files, smi, found):
    for name, text in (files | ({"bin/nvidia-smi": f"#!/bin/sh\n{smi}\n"} if smi else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    assert find_gpus(tmp_path) == found


def test_the_model_is_part_of_the_machine_and_the_driver_is_not(monkeypatch):
    keys = []
    for gpus in Gpus("", {}), H100, Gpus(H100.models, {"nvidia-driver": "590.2"}):
        monkeypatch.setattr(machine, "find_gpus", lambda gpus=gpus: gpus)
        keys.append(machine.this_machine().key)
    assert keys[0] != keys[1] == keys[2]
    assert machine.installed_packages()["nvidia-driver"] == "590.2"
