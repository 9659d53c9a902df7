"""Following another program's OPTIMIZE, which moves a version's rows into files of its own."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from spillflow.sinks.manifest import FileRecord, Manifest


def after_compaction(manifest: Manifest, active: Mapping[str, FileRecord]) -> Manifest | None:
    """`manifest` with the table's active files. `None` if those cannot be holding the same rows."""
    recorded = {file.path for file in manifest.files if file.rows}
    if recorded == active.keys():
        return manifest
    gone = [file for file in manifest.files if file.path not in active]
    new = [file for path, file in sorted(active.items()) if path not in recorded]
    if _rows(gone) != _rows(new):
        return None
    versions = defaultdict(set)
    for file in gone:
        versions[file.partition_key].update(file.versions)
    files = [file for file in manifest.files if file.path in active] + [
        file.model_copy(update={"compacted_from": sorted(versions[file.partition_key])})
        for file in new
    ]
    return manifest.model_copy(update={"files": files})


def _rows(files: Iterable[FileRecord]) -> Counter[object]:
    counts: Counter[object] = Counter()
    for file in files:
        counts[file.partition_key] += file.rows
    return counts
