"""What an output should hold after each run, worked out with dicts."""

from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class Content:
    """What an input file holds. `extends` are the contents that it starts with, byte for byte."""

    rows: tuple
    columns: tuple
    size: int
    extends: tuple = ()


@dataclass(frozen=True)
class Version:
    """`rows` is by id: the row, and the run that wrote it. `inputs` is by name: content and run."""

    rows: dict = field(default_factory=dict)
    inputs: dict = field(default_factory=dict)
    columns: frozenset = frozenset()
    format: str = ""
    partitioned: bool = False
    parent: "Version | None" = None
    replaced_some: bool = False
    compacted: bool = False

    def table(self):
        return {
            key: {name: row.get(name) for name in self.columns}
            for key, (row, _) in self.rows.items()
        }

    def orphans(self):
        """Rows that an input held before it was replaced with rows for other partitions."""
        recorded = {row["id"] for content, _ in self.inputs.values() for row in content.rows}
        return self.rows.keys() - recorded


@dataclass(frozen=True)
class Run:
    """A run of `listed`, which are some of `files`, on top of `current`."""

    current: Version | None
    files: dict
    listed: list
    format: str
    mode: str
    partitioned: bool
    force: bool = False
    refit: bool = False

    @property
    def builds_on_current(self):
        return self.current is not None and self.mode != "overwrite"

    def _changed(self, name):
        return self.files.get(name) is not self.current.inputs[name][0]

    def _grown(self):
        inputs = self.current.inputs.items()
        return {n for n, (was, _) in inputs if n in self.files and self.files[n].size > was.size}

    def must_read(self):
        if not self.builds_on_current:
            return set(self.listed)
        inputs = self.current.inputs
        if self.refit:
            return {*inputs, *self.listed}
        if self.mode == "replace_partitions":
            return set(self.listed)
        again = inputs.keys() & self.listed if self.force else self._grown()
        runs = {inputs[name][1] for name in again}
        return {n for n, (_, run) in inputs.items() if run in runs} | set(
            self.listed
        ) - inputs.keys()

    def may_read(self):
        """After an OPTIMIZE, rows of several runs share files, and are replaced together."""
        needed = self.must_read()
        if self.builds_on_current and self.current.compacted and self.mode == "append":
            return (
                needed | self.current.inputs.keys()
                if needed & self.current.inputs.keys()
                else needed
            )
        return needed

    def may_be_idle(self):
        if self.current is None or self.force or self.refit:
            return False
        if self.mode == "append":
            return not self.must_read()
        published = all(n in self.current.inputs and not self._changed(n) for n in self.listed)
        return published and (
            self.builds_on_current or self.current.inputs.keys() == set(self.listed)
        )

    def reasons_to_refuse(self):
        current, read = self.current, self.may_read()
        if not self.listed:
            yield "no input"
        if current is not None and (current.format == "delta") != (self.format == "delta"):
            yield "another kind of output"
        if not self.builds_on_current:
            return
        again = read & current.inputs.keys()
        if again - self.files.keys():
            yield "an input is gone"
        if self.mode == "append" and not (self.force or self.refit):
            for name in again & self.files.keys():
                if self._changed(name) and not self._extended(name):
                    yield "an input was rewritten"
        if again and current.replaced_some and (self.refit or self.mode == "append"):
            yield "replaced rows would return"
        shared = self._partitions(self.listed) & self._partitions(read - set(self.listed))
        if shared and self.refit and self.mode == "replace_partitions":
            yield "replaced rows would stay"
        if not self.refit:
            shape = self.format, self.partitioned, self._columns(read & self.files.keys())
            if shape != (current.format, current.partitioned, current.columns):
                yield "the rows would not fit the output"

    def _extended(self, name):
        return any(each is self.current.inputs[name][0] for each in self.files[name].extends)

    def _partitions(self, names):
        return {row["k"] for name in names if name in self.files for row in self.files[name].rows}

    def _columns(self, names):
        """A column that the source has lost is kept, as null, until a rebuild."""
        before = self.current.columns if self.current and not self.refit else frozenset()
        return before.union(*(self.files[name].columns for name in names))

    def result(self, read, number):
        """The version that comes of reading those inputs."""
        new = {row["id"]: (row, number) for name in read for row in self.files[name].rows}
        inputs = {name: (self.files[name], number) for name in read}
        version = Version(
            new, inputs, self._columns(read), self.format, self.partitioned, self.current
        )
        if not self.builds_on_current:
            return version
        old = self.current
        if self.refit:
            return replace(version, rows=self._rebuilt(new))
        if self.mode == "append":
            redone = {run for name, (_, run) in old.inputs.items() if name in read}
            kept = {key: each for key, each in old.rows.items() if each[1] not in redone}
            gone = set()
        else:
            written = self._partitions(read)
            kept = {key: each for key, each in old.rows.items() if each[0]["k"] not in written}
            gone = {run for _, run in old.rows.values()} - {run for _, run in kept.values()}
        return replace(
            version,
            rows=kept | new,
            inputs={n: each for n, each in old.inputs.items() if each[1] not in gone} | inputs,
            replaced_some=old.replaced_some or (self.mode != "append" and kept != old.rows),
            compacted=old.compacted,
        )

    def _rebuilt(self, rows):
        """A rebuild brings back no row that was replaced, and keeps none that would be now."""
        old, fresh = (
            self.current,
            [n for n in self.listed if n not in self.current.inputs or self._changed(n)],
        )
        replacing = self.mode == "replace_partitions" and bool(fresh)
        listed = (
            {row["id"] for name in self.listed for row in self.files[name].rows}
            if replacing
            else set()
        )
        written = self._partitions(self.listed) if replacing else set()
        published = {
            row["id"]
            for name, (was, _) in old.inputs.items()
            if not self._changed(name)
            for row in was.rows
        }
        return {
            key: each
            for key, each in rows.items()
            if key in listed
            or (each[0]["k"] not in written and (key in old.rows or key not in published))
        }
