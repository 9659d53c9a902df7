"""How a flow run appears in the Prefect UI's lists, also after Retry."""

import datetime as dt
import re
from collections.abc import Iterable

from prefect.client.orchestration import get_client
from prefect.client.schemas import filters
from prefect.client.schemas.actions import ArtifactUpdate
from prefect.client.schemas.objects import FlowRun

_RANDOM_NAME = re.compile(r"[a-z]+-[a-z]+")
_OURS = re.compile(r" \d{4}-\d\d-\d\d")
_EARLIER = "Earlier attempt, no longer current"
TAG = "spillflow"


def date_label(date: dt.datetime) -> str:
    """A run's date, with its time unless that is midnight."""
    return f"{date:%Y-%m-%d %H:%M}".removesuffix(" 00:00")


def may_rename(run: FlowRun) -> bool:
    """Whether its name is Prefect's two random words, or ours. One that a user gave it stays."""
    return bool(_RANDOM_NAME.fullmatch(run.name) or (run.run_count > 1 and _OURS.search(run.name)))


def label_run(run: FlowRun, name: str, tags: Iterable[str]) -> None:
    """Names the run, and adds to its tags."""
    run.name, run.tags = name, list(dict.fromkeys([*run.tags, TAG, *tags]))
    with get_client(sync_client=True) as client:
        client.update_flow_run(run.id, name=run.name, tags=run.tags)


def retire_earlier_attempts(run: FlowRun) -> None:
    """Deletes their progress bars, and says on their other cards and tasks that they are old."""
    own = filters.FlowRunFilter(id=filters.FlowRunFilterId(any_=[run.id]))
    with get_client(sync_client=True) as client:
        for artifact in client.read_artifacts(flow_run_filter=own):
            if artifact.type == "progress":
                client.delete_artifact(artifact.id)
            elif artifact.type == "markdown" and _EARLIER not in (artifact.description or ""):
                update = ArtifactUpdate(
                    description=_EARLIER, data=f"**{_EARLIER}.**\n\n{artifact.data}"
                )
                client.update_artifact(artifact.id, update)
        for task_run in client.read_task_runs(flow_run_filter=own):
            if not task_run.name.endswith(" (earlier attempt)"):
                client.set_task_run_name(task_run.id, f"{task_run.name} (earlier attempt)")
