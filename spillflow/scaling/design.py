"""Which clusters a study tries. All of them are checked before the first one starts."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dask.system import CPU_COUNT

from spillflow.backend import BackendName
from spillflow.cluster import devices
from spillflow.cluster.spec import estimate_cluster
from spillflow.config.load import Pipeline
from spillflow.config.yaml_file import parse_value
from spillflow.core.errors import ConfigError
from spillflow.core.urls import is_url
from spillflow.scaling.analysis import check_counts
from spillflow.scaling.measure import Load, scratch_plan
from spillflow.scaling.results import default_folder
from spillflow.scaling.study import units

_SPILL_KEY = {"gpu": "cluster.device_memory_limit", "cpu": "cluster.memory_limit"}


@dataclass(frozen=True)
class TrialSetup:
    """One cluster to try, and the overrides that ask for it."""

    count: int
    limit: str | None
    overrides: dict[str, Any]


@dataclass(frozen=True)
class StudyDesign:
    """A study that can run. `remark` says what is counted, and why."""

    name: str
    backend: BackendName
    remark: str
    setups: Sequence[TrialSetup]
    warnings: Sequence[str]
    folder: Path
    scratch: Path

    def label(self, setup: TrialSetup) -> str:
        """A setup in words."""
        limit = f", spilling past {setup.limit}" if setup.limit else ""
        return f"{setup.count} {units(self.backend, setup.count)}{limit}"


def design_study(
    load: Load,
    counts: Sequence[int] | None = None,
    limits: Sequence[str] = (),
    folder: str | None = None,
    scratch: str | None = None,
) -> StudyDesign:
    """Every count with every spill limit. Raises `ConfigError` if any of them could not run."""
    loaded = load({})
    if loaded.parts:
        raise ConfigError(
            f"{loaded.path} has `outputs`, and a scaling study times a pipeline with one `export`. "
            "Copy the steps of one output into a file of their own."
        )
    cluster = loaded.config.cluster
    with loaded.located():
        if cluster.address is not None:
            problem = "A study starts a cluster for each count, so it cannot use a running one."
            raise ConfigError(f"{problem} Remove the setting.", ("cluster", "address"))
        available = 0 if cluster.gpus == 0 else len(devices.visible_gpus())
        listed = cluster.gpus if available and isinstance(cluster.gpus, list) else None
    backend: BackendName = "gpu" if available else "cpu"
    most = len(listed) if listed else available or CPU_COUNT
    if counts is None:
        counts = sorted({most, *(2**power for power in range(most.bit_length()))})
    check_counts(counts)
    if len(set(limits)) < len(limits):
        raise ConfigError("--spill-limits has a limit twice.")

    warnings, largest = [], max(counts)
    if backend == "gpu":
        if largest > most:
            holder = "`cluster.gpus` lists" if listed else "this machine has"
            raise ConfigError(f"--gpus asks for {largest} GPUs, but {holder} {most}.")
        remark = "Scaling GPUs."
        sizes = {count: {"cluster.gpus": listed[:count] if listed else count} for count in counts}
    else:
        # By default workers share out the cores, and every count would then use all of them.
        threads = cluster.threads_per_worker or max(1, CPU_COUNT // largest)
        why = "`cluster.gpus` is 0" if cluster.gpus == 0 else "no GPU was found"
        remark = f"Scaling CPU workers of {threads} thread{'s' * (threads > 1)}, because {why}."
        fixed = {"cluster.gpus": 0, "cluster.threads_per_worker": threads}
        sizes = {count: {**fixed, "cluster.cpu_workers": count} for count in counts}
        if largest * threads > CPU_COUNT:
            warnings.append(
                f"{largest} workers have {largest * threads} threads, but this machine has "
                f"{CPU_COUNT} cores, so more workers cannot be faster beyond that."
            )
    spills: dict[str | None, dict[str, Any]] = {
        limit: {_SPILL_KEY[backend]: parse_value(limit)} for limit in limits
    }
    setups = [
        TrialSetup(count, limit, {**sizes[count], **spill})
        for limit, spill in (spills or {None: {}}).items()
        for count in sorted(counts)
    ]
    for setup in setups:
        sized = load(setup.overrides)
        with sized.located():
            estimate_cluster(sized.config.cluster)
    own = loaded.layers.files[-1].values.get("cluster") or {}
    if fixed_in_file := [key for key in setups[0].overrides if key.partition(".")[2] in own]:
        warnings.append(
            f"{loaded.path.name} sets `{'`, `'.join(fixed_in_file)}`, and a file wins over a "
            "profile. Remove that from the file to use the recommended profile."
        )

    results = _place("--folder", folder or str(default_folder(loaded.config.name)), loaded)
    outputs = _place("--scratch", scratch, loaded) if scratch else results
    for place in dict.fromkeys([results, outputs]):
        # Planning an output there also refuses a folder that the source would read.
        scratch_plan(lambda more: load({**setups[0].overrides, **more}), place / "scratch")
    return StudyDesign(loaded.config.name, backend, remark, setups, warnings, results, outputs)


def _place(option: str, folder: str, loaded: Pipeline) -> Path:
    if is_url(folder):
        raise ConfigError(f"{option} takes a local folder, and {folder} is a URL.")
    path, output = Path(os.path.realpath(os.path.expanduser(folder))), loaded.config.export.path
    if not is_url(output) and path.is_relative_to(os.path.realpath(output)):
        raise ConfigError(
            f"{path} is in the pipeline's output, which a study never touches. "
            f"Choose another folder with {option}."
        )
    existing = next(each for each in (path, *path.parents) if each.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise ConfigError(f"{option} is {path}, but {existing} is no folder that can be written.")
    return path
