"""The versions of an output, which form a chain by `parent`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from spillflow.sinks.manifest import Manifest


@dataclass(frozen=True)
class VersionHistory:
    """The current version, and the others that were published and are still kept."""

    current: Manifest | None
    others: Sequence[Manifest]

    @property
    def versions(self) -> list[Manifest]:
        """All of them, lowest number first."""
        found = [*self.others, *filter(None, [self.current])]
        return sorted(found, key=lambda manifest: manifest.version)

    @property
    def published(self) -> set[str]:
        """The names of these versions, of their parents, and of all whose files they have."""
        return {
            name
            for manifest in self.versions
            for name in (manifest.version, manifest.parent, *(f.version for f in manifest.files))
            if name
        }

    @property
    def next_number(self) -> int:
        """The number of the next version to be published."""
        return max((manifest.number for manifest in self.versions), default=0) + 1

    def ancestors(self) -> Iterator[Manifest]:
        """The current version's parent, that one's parent, and so on while they are kept.

        A version that was rolled back is no ancestor of those that follow.
        """
        by_name = {manifest.version: manifest for manifest in self.others}
        manifest = self.current
        while manifest is not None and manifest.parent in by_name:
            manifest = by_name.pop(manifest.parent)
            yield manifest
