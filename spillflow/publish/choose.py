"""The kind of destination that an `export` section asks for."""

from spillflow.config.export import ExportConfig
from spillflow.publish.destination import Destination
from spillflow.publish.folder import Folder


def destination_for(config: ExportConfig) -> Destination:
    """Touches nothing yet."""
    return Folder(config)
