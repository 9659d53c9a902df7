"""`spillflow doctor`."""

import argparse
import importlib.metadata
import platform
import shutil
import tempfile
from collections.abc import Iterator

from spillflow.cli import options
from spillflow.core.errors import ConfigError

_PACKAGES = ("spillflow", "prefect", "dask", "great-expectations", "pyarrow", "pandas", "numpy")
_GPU_PACKAGES = ("cudf-cu12", "cudf-cu13", "cudf", "dask-cuda")


def register(commands: options.Commands) -> None:
    """Adds the command."""
    parser = commands.add_parser("doctor", help="show what this machine offers")
    parser.add_argument(
        "--links", action="store_true", help="also time copies between the GPUs and to the host"
    )
    parser.set_defaults(handler=_doctor)


def _doctor(arguments: argparse.Namespace) -> int:
    from spillflow.cluster.spec import estimate_cluster
    from spillflow.config.cluster import ClusterConfig

    for label, text in _facts():
        print(f"{label:<10}{text}")
    try:
        spec = estimate_cluster(ClusterConfig())
    except ConfigError as error:
        print(f"{'Problem':<10}{error}")
        return 1
    assert spec is not None
    print(f"{'Default':<10}{spec.describe()}")
    if arguments.links:
        from spillflow.cluster.links.report import link_report

        for block in link_report():
            print(f"\n{block}", flush=True)
    return 0


def _versions(names: tuple[str, ...]) -> str:
    found = []
    for name in names:
        try:
            found.append(f"{name} {importlib.metadata.version(name)}")
        except importlib.metadata.PackageNotFoundError:
            continue
    return ", ".join(found)


def _facts() -> Iterator[tuple[str, str]]:
    from dask.system import CPU_COUNT
    from dask.utils import format_bytes
    from distributed.system import MEMORY_LIMIT
    from prefect.settings import get_current_settings

    from spillflow.cluster import devices

    yield "Python", f"{platform.python_version()} on {platform.system()} {platform.machine()}"
    yield "Packages", _versions(_PACKAGES)
    yield "RAPIDS", _versions(_GPU_PACKAGES) or "not installed"
    yield "Host", f"{CPU_COUNT} cores, {format_bytes(MEMORY_LIMIT)} of memory"
    spill = tempfile.gettempdir()
    yield "Spill", f"{format_bytes(shutil.disk_usage(spill).free)} free in {spill}"
    cuda = devices.cuda_major()
    yield "Driver", "no NVIDIA driver" if cuda is None else f"supports CUDA {cuda}"
    visible = {gpu.uuid: position for position, gpu in enumerate(devices.visible_gpus())}
    for gpu in devices.installed_gpus():
        label = f"GPU {visible[gpu.uuid]}" if gpu.uuid in visible else "Hidden"
        memory = f"{format_bytes(gpu.free)} free of {format_bytes(gpu.total)}"
        yield label, f"{gpu.name}, {memory}, {gpu.uuid}"
        if problem := devices.incompatibility(gpu):
            yield "Unusable", problem
    url = get_current_settings().api.url
    yield "Prefect", url or "no server is configured, so each run starts a temporary one"
