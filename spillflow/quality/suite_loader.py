"""Where expectations come from: the pipeline file, a suite's file, or a project."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from spillflow.config.layers import Layers
from spillflow.config.validate import ExpectationConfig, SuiteConfig, ValidateConfig
from spillflow.core.errors import ConfigError, Key, suggest, under_config_key
from spillflow.core.urls import is_url
from spillflow.quality.gx import ExpectationModule

_PROJECT_FILE = "great_expectations.yml"


class SuiteEntry(NamedTuple):
    """An expectation, its place, and the parameters that its suite has values for."""

    key: Key
    config: ExpectationConfig
    parameters: Mapping[str, Any]

    @property
    def is_inline(self) -> bool:
        """Whether it is written in the pipeline file."""
        return "expectations" in self.key


def entries(config: SuiteConfig) -> Iterator[SuiteEntry]:
    """Every expectation of one section. Keys start below that section."""
    for index, each in enumerate(config.expectations):
        yield SuiteEntry(("expectations", index), each, {})
    for key, path in _suite_files(config).items():
        with under_config_key(key):
            text = _read(path)
            try:
                suite = json.loads(text)
                fields = ExpectationConfig.model_fields
                found = [{k: e[k] for k in fields if e.get(k)} for e in suite["expectations"]]
                stored = [ExpectationConfig(**each) for each in found]
                parameters = dict(suite.get("suite_parameters") or {})
            except (ValueError, KeyError, TypeError, AttributeError) as error:
                problem = f"{path} is not a Great Expectations 1.x suite in JSON."
                raise ConfigError(problem) from error
        for index, each in enumerate(stored):
            yield SuiteEntry((key, index), each, parameters)


def modules(config: ValidateConfig) -> list[ExpectationModule]:
    """The files of custom expectations, not yet run."""
    with under_config_key("modules"):
        return [ExpectationModule(path, _read(path)) for path in config.modules]


def named_texts(config: ValidateConfig) -> list[str]:
    """The text of every file that the section names: a change to one changes the run."""
    with under_config_key("validate"):
        texts = [module.source for module in modules(config)]
        for place, section in (((), config), (("output",), config.output)):
            with under_config_key(*place):
                for key, path in _suite_files(section).items():
                    with under_config_key(key):
                        texts.append(_read(path))
    return [text.decode(errors="replace") for text in texts]


def require_modules_from_file(layers: Layers) -> None:
    """Whoever may start a run with overrides must not be able to have it run other code."""
    merged, own = (
        (values.get("validate") or {}).get("modules") or []
        for values in (layers.values, layers.files[-1].values)
    )
    if merged != own:
        problem = "Only the pipeline file can name code to run. Put this there."
        raise ConfigError(problem, ("validate", "modules"))


def _read(path: str | Path) -> bytes:
    if is_url(str(path)):
        raise ConfigError("This should be a local file.")
    try:
        return Path(path).read_bytes()
    except FileNotFoundError:
        raise ConfigError(f"{path} does not exist.") from None
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}.") from None


def _suite_files(config: SuiteConfig) -> dict[str, str | Path]:
    files: dict[str, str | Path] = {"suite": config.suite} if config.suite else {}
    if config.project is not None and config.suite_name is not None:
        with under_config_key("project"):
            store = _suite_store(Path(config.project))
        # The store turns each dot of a name into a folder.
        paths = sorted(store.rglob("*.json"))
        known = {".".join(p.relative_to(store).with_suffix("").parts): p for p in paths}
        if config.suite_name not in known:
            problem = f"The project has no suite `{config.suite_name}`."
            raise ConfigError(f"{problem} {suggest(config.suite_name, known)}", ("suite_name",))
        files["suite_name"] = known[config.suite_name]
    return files


def _suite_store(project: Path) -> Path:
    """The folder of a project's suites. Opening a context would write to the project."""
    roots = (project, project / "gx", project / "great_expectations")
    root = next((each for each in roots if (each / _PROJECT_FILE).is_file()), None)
    if root is None:
        raise ConfigError(f"There is no {_PROJECT_FILE} in {project}, or in a `gx` folder there.")
    try:
        settings = YAML(typ="safe").load(_read(root / _PROJECT_FILE))
        backend = settings["stores"][settings["expectations_store_name"]]["store_backend"]
        return root / str(backend["base_directory"])
    except (YAMLError, KeyError, TypeError) as error:
        problem = f"{root / _PROJECT_FILE} names no local folder as its store of expectations."
        raise ConfigError(problem) from error
