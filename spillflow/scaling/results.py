"""The files that a study leaves."""

import io
from pathlib import Path

from ruamel.yaml import YAML

from spillflow.core.errors import SpillflowError
from spillflow.scaling.plot import render_plot
from spillflow.scaling.study import Study


def default_folder(name: str) -> Path:
    """For the study of that name, under the working directory."""
    return Path("spillflow-scaling", name)


def result_files(folder: Path) -> dict[str, Path]:
    """Where each result goes, by its label."""
    names = {"JSON": "study.json", "Plot": "study.svg", "Profile": "profile.yaml"}
    return {label: folder / name for label, name in names.items()}


def render_profile(study: Study) -> str:
    """A file for `--profile` that asks for the recommended cluster."""
    advice, text = study.recommendation, io.StringIO()
    text.write(f"# {advice.count} {study.units(advice.count)}, as a scaling study recommends.\n")
    YAML().dump({"cluster": advice.cluster}, text)
    return text.getvalue()


def write_results(study: Study, folder: Path) -> None:
    """Replaces those of an earlier study in the same folder."""
    texts = study.model_dump_json(indent=1) + "\n", render_plot(study), render_profile(study)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path, text in zip(result_files(folder).values(), texts, strict=True):
            path.write_text(text, "utf-8")
    except OSError as error:
        raise SpillflowError(f"Cannot write the study to {folder}: {error}") from None
