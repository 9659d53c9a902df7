"""A pipeline's assignments, checked against the shapes of its arrays."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from spillflow.config.matrix import ArrayCheck, MatrixConfig, MatrixStep
from spillflow.core.errors import ConfigError, suggest, under_config_key
from spillflow.matrix.expression import UNKNOWN, ArraySpec, Node, format_shape, parse
from spillflow.matrix.passes import bytes_per_row, lower, passes_in, row_inputs


@dataclass(frozen=True)
class Assignment:
    """`node` is a pass, or only the parsed expression while some array's length is unknown."""

    name: str
    node: Node
    iterations: int

    @property
    def stays_in_its_rows(self) -> bool:
        """Whether a block can go through all iterations with no word from the other blocks."""
        inner = passes_in(self.node.args[0])
        return self.iterations == 1 or not any(each.reads(self.name) for each in inner)

    def describe(self) -> str:
        """One line for `plan` and the report."""
        repeats = f", {self.iterations:,} times" * (self.iterations > 1)
        return f"{self.name} = {self.node.text}{repeats} ({self.node.spec})"


@dataclass(frozen=True)
class Program:
    """`results` has every array as it is after the last assignment."""

    config: MatrixConfig
    sources: Mapping[str, ArraySpec]
    assignments: Sequence[Assignment]
    results: Mapping[str, ArraySpec]
    exported: Sequence[str]

    def is_reread(self, name: str, position: int | None = None) -> bool:
        """Whether several passes read a source, or the result of the assignment at `position`."""
        gate = self.config.validation
        reads = _scans(gate.checks, name) if position is None else 0
        for each in self.assignments[0 if position is None else position + 1 :]:
            repeated = not each.stays_in_its_rows and each.name != name
            for one in passes_in(each.node):
                if name in row_inputs(one):
                    reads += 2 if repeated and one.reads(each.name) else 1
            if each.name == name:
                return reads > 1
        return reads + _scans(gate.output.checks, name) + (name in self.exported) > 1

    def heights(self, part_size: int) -> dict[int, int]:
        """The height of the blocks, a power of two, for each length that is split."""
        needs = [(spec.rows, spec.nbytes // max(1, spec.rows)) for spec in self.sources.values()]
        needs += [
            (one.value, bytes_per_row(one))
            for each in self.assignments
            for one in passes_in(each.node)
        ]
        widest = dict(sorted(needs))
        return {
            rows: 2 ** max(0, (part_size // max(1, size)).bit_length() - 1)
            for rows, size in widest.items()
        }


def _scans(checks: Sequence[ArrayCheck], name: str) -> int:
    return any(each.array == name and each.reads_values for each in checks)


def compile_program(config: MatrixConfig, sources: Mapping[str, ArraySpec]) -> Program:
    """Raises `ConfigError`, with its place, for whatever does not fit these arrays."""
    specs, assignments = dict(sources), []
    known = all(UNKNOWN not in spec.shape for spec in sources.values())
    for i, step in enumerate(config.transform):
        with under_config_key("transform", i, "expr"):
            for node, iterations in _runs(step, specs):
                lowered = lower(node, config.source.broadcast_limit) if known else node
                assignments.append(Assignment(step.assign, lowered, iterations))
    gate = config.validation
    for i, check in enumerate(gate.checks):
        _require(check.array, sources, "validate", "checks", i, "array")
    for i, check in enumerate(gate.output.checks):
        _require(check.array, specs, "validate", "output", "checks", i, "array")
    for i, name in enumerate(config.export.arrays or ()):
        _require(name, specs, "export", "arrays", i)
    exported = config.export.arrays or [step.assign for step in config.transform] or list(sources)
    return Program(config, sources, assignments, specs, list(dict.fromkeys(exported)))


def _runs(step: MatrixStep, specs: dict[str, ArraySpec]) -> Iterator[tuple[Node, int]]:
    """The step as runs of iterations that keep the array's type. Updates `specs`."""
    node, before = parse(step.expr, specs), specs.get(step.assign)
    specs[step.assign] = node.spec
    if before is None or step.iterations == 1 or not node.reads(step.assign):
        yield node, 1
    elif before.shape != node.shape and UNKNOWN not in before.shape + node.shape:
        raise ConfigError(
            f"Turns `{step.assign}` from {format_shape(before.shape)} into "
            f"{format_shape(node.shape)}, so it cannot be repeated. Assign another name, or remove "
            "`iterations`."
        )
    elif before.dtype == node.spec.dtype:
        yield node, step.iterations
    else:
        yield node, 1
        yield parse(step.expr, specs), step.iterations - 1


def _require(name: str, specs: Mapping[str, ArraySpec], *key: str | int) -> None:
    if name not in specs:
        raise ConfigError(f"No array is named `{name}`. {suggest(name, specs)}", key)
