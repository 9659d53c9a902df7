import dataclasses
import functools
import os
import re
import subprocess
import sys

import pynvml
import pytest

from spillflow.cli import main
from spillflow.cluster import devices
from spillflow.cluster.links import advice, report
from spillflow.cluster.links.bandwidth import measure_in_subprocess, measure_links
from spillflow.cluster.links.topology import read_topology
from spillflow.cluster.reservation import reserve_gpus
from spillflow.core.errors import SpillflowError
from tests.cluster import stand_in_links
from tests.cluster.stand_in_links import Wires
from tests.project import environment


def unsupported():
    raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)


@pytest.fixture
def topology(three_gpus, monkeypatch):
    """NVLink joins GPUs 0 and 1, and the driver tells nothing of GPU 2's slot."""
    answers = {
        "HandleByIndex": lambda index: index,
        "MemoryAffinity": lambda gpu, *_: [[1, 0], [0, 2]][gpu] if gpu < 2 else unsupported(),
        "MaxPcieLinkGeneration": lambda gpu: 4 if gpu < 2 else unsupported(),
        "CurrPcieLinkWidth": lambda gpu: 16 if gpu < 2 else unsupported(),
        "MaxPcieLinkWidth": lambda gpu: 16 if gpu < 2 else unsupported(),
        "P2PStatus": lambda a, b, _: pynvml.NVML_P2P_STATUS_OK if {a, b} == {0, 1} else 5,
        "TopologyCommonAncestor": lambda a, b: pynvml.NVML_TOPOLOGY_SYSTEM,
    }
    for name, answer in answers.items():
        monkeypatch.setattr(pynvml, f"nvmlDeviceGet{name}", answer)
    return read_topology(three_gpus)


def speeds(**changes):
    return measure_links(functools.partial(Wires, **changes), 3)


def test_the_wiring_is_read_from_the_driver(topology):
    assert [slot.numa_nodes for slot in topology.slots] == [[0], [65], []]
    assert [slot.nominal_rate for slot in topology.slots[1:]] == [pytest.approx(31.5e9, 0.01), None]
    assert (topology.links[1, 0], topology.links[1, 2]) == ("NVLink", "across NUMA")


def test_each_figure_is_of_its_own_route_and_access():
    found, about = speeds(), functools.partial(pytest.approx, rel=0.01)
    direct = {(0, 1): 250e9, (1, 0): 240e9, (0, 2): 30e9, (2, 0): 30e9}
    assert found.direct.one_way == about(direct)
    assert {pair for pair, can in found.access.items() if can} == direct.keys()
    assert (found.direct.both_ways[0, 1], found.staged.both_ways[2, 1]) == about((480e9, 40e9))
    assert [found.staged.one_way[pair] for pair in found.access] == about([20e9] * 6)
    assert (found.direct.latency[0, 1], found.staged.latency[0, 1]) == about((2e-6, 1e-5))
    assert (found.host["pinned", 2], found.host[2, "pageable"]) == about((24e9, 8e9))


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, []),
        ({"20": 1e9}, ["GPUs 0 and 2 .* 1.0 GB/s with peer access, and at 20.0 GB/s without"]),
        ({"01": 21e9}, [r"GPUs 0 and 1 \(NVLink\) copy at 21.0 GB/s, and to the host at 24.0"]),
        ({"staged": 14e9}, ["GPUs 1 and 2 .* another such pair at 30.0 GB/s"]),
        ({"staged": 9e9, "02": 9e9}, ["GPUs 0 and 2", "GPUs 1 and 2 .* have no peer access"]),
        ({"pinned": 6e9}, ["GPU 0 reaches pinned host memory at 6.0 .* carry 31.5", "GPU 1 "]),
    ],
)
def test_slow_links_are_warned_of(topology, changes, expected):
    warnings = list(advice.slow_links(topology, speeds(**changes)))
    for pattern, warning in zip(expected, warnings, strict=True):
        assert re.search(pattern, warning)


def test_missing_lanes_are_warned_of(topology):
    topology.slots[1] = dataclasses.replace(topology.slots[1], lanes=8)
    (warning,) = advice.slow_links(topology, speeds())
    assert warning.startswith("GPU 1 uses 8 of its 16 PCIe lanes")


@pytest.mark.parametrize(
    ("changes", "settings", "orders"),
    [
        ({}, {"protocol": "ucx", "enable_nvlink": "true"}, [[1, 2], [0], [0]]),
        ({"01": 20e9, "10": 20e9}, {"protocol": "ucx"}, [[2], [], [0]]),
        (
            {"02": 300e9, "20": 300e9, "staged": 290e9},
            {"protocol": "tcp"},
            [[2, 1], [2, 0], [0, 1]],
        ),
    ],
)
def test_the_protocol_and_harvest_order_follow_the_speeds(topology, changes, settings, orders):
    found = speeds(**changes)
    assert advice.protocol(topology, found)[0] == settings
    assert [advice.harvest_order(topology, found, gpu) for gpu in range(3)] == orders


@pytest.mark.usefixtures("topology")
def test_the_report_has_every_matrix():
    text = "\n".join(report.link_report(Wires))
    assert len(re.findall(r"^(Bandwidth|Latency).*peer access (on|off)$", text, re.M)) == 6
    assert re.search(r"1 +Stand-in +80.00 GiB +65 +4.0 x16\n +2 .* unknown +unknown", text)
    assert re.search(r"one way, GB/s, peer access on\n.*\n +0 +- +249.1 +30.0\n", text)
    assert "cluster: {protocol: ucx, enable_nvlink: true}" in text
    assert "For GPU 0, harvest_devices: [1, 2]" in text


@pytest.mark.usefixtures("topology")
def test_one_gpu_has_only_the_host(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    monkeypatch.setattr(
        report, "measure_in_subprocess", lambda gpus, make: measure_links(make, len(gpus))
    )
    text = "\n".join(report.link_report(Wires))
    assert re.search(r"to pageable\n +0 +24.0 +24.0 +8.0 +8.0\n", text)
    assert "peer access on" not in text
    assert "{protocol: tcp}, because one GPU has no peers" in text


@pytest.mark.usefixtures("topology")
@pytest.mark.parametrize("warm", [False, True])
def test_gpus_that_a_run_holds_are_left_alone(three_gpus, warm):
    with reserve_gpus(devices.GpuRequest(three_gpus[2:], 1), 0, print) as claim:
        if warm:
            claim.advertise("tcp://127.0.0.1:1")
        with pytest.raises(SpillflowError, match="holds a GPU"):
            list(report.link_report(stand_in_links.dying))


def test_the_probe_has_a_process_of_its_own_whose_failures_are_explained(three_gpus):
    with pytest.raises(SpillflowError, match=r"be measured: .* saw GPU-2abc,GPU-0abc") as raised:
        measure_in_subprocess(three_gpus[::-2], stand_in_links.telling_where_it_ran)
    assert f"process {os.getpid()} " not in str(raised.value)
    assert "CUDA_VISIBLE_DEVICES" not in os.environ
    with pytest.raises(SpillflowError, match="died"):
        measure_in_subprocess(three_gpus, stand_in_links.dying)


def test_without_a_gpu_the_command_says_so(monkeypatch, capsys):
    monkeypatch.setattr(devices, "installed_gpus", list)
    assert main(["doctor", "--links"]) == 0
    assert "No GPU is visible, so there are no links" in capsys.readouterr().out


@pytest.mark.gpu
def test_the_real_probe_gives_rates_that_hardware_could_have():
    found = measure_in_subprocess(devices.visible_gpus())
    assert all(1e8 < rate < 2e12 for rate in found.host.values())
    assert found.staged.one_way[0, 0] > found.host["pageable", 0]
    assert all(1e-7 < seconds < 0.1 for seconds in found.staged.latency.values())
    assert found.direct.one_way.keys() == {pair for pair, can in found.access.items() if can}


@pytest.mark.gpu
def test_the_command_measures_without_loading_cuda_into_its_own_process():
    script = (
        "import ctypes, sys; from spillflow.cli import main; code = main(['doctor', '--links']); "
        "sys.exit(code or sorted({'cupy', 'cudf'} & sys.modules.keys()) or "
        "ctypes.CDLL('libcuda.so.1').cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 0)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], env=environment(), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert re.search(r"Host memory, GB/s\n.*\n +0( +\d+\.\d){4}\n", done.stdout)
