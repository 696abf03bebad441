"""Workflows that are running during an upgrade are replayed by the new code, as these histories are.

Never change or delete one. To add more: `python -m tests.durable.record NAME`.
"""

from pathlib import Path

import pytest
from temporalio import workflow
from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer

from surefoot.durable.workflow import WORKFLOW, Run

FOLDER = Path(__file__).with_name("histories")


def history(path):
    return WorkflowHistory.from_json("recorded", path.read_text(encoding="utf-8"))


@workflow.defn(name=WORKFLOW, sandboxed=False)
class Changed(Run):
    @workflow.run
    async def run(self, session: str) -> str:
        await workflow.sleep(1)
        return await super().run(session)


@pytest.mark.parametrize("path", sorted(FOLDER.iterdir()), ids=lambda path: path.stem)
async def test_a_recorded_history_replays(path):
    await Replayer(workflows=[Run]).replay_workflow(history(path))


async def test_a_changed_workflow_would_not():
    with pytest.raises(workflow.NondeterminismError):
        await Replayer(workflows=[Changed]).replay_workflow(history(FOLDER / "0.1-approved.json"))
