"""Records a history for each way in which a workflow ends: `python -m tests.durable.record NAME`."""

import asyncio
import json
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from surefoot import SurefootError
from tests.fleet.fleet_agents import script
from tests.fleet.fleet_site import Site, until
from tests.support.services import Temporal

FOLDER = Path(__file__).with_name("histories")
_OF_THE_MACHINE = {"identity", "stackTrace", "workerVersion", "header"}


def anonymous(value):
    if isinstance(value, list):
        return [anonymous(item) for item in value]
    if not isinstance(value, dict):
        return value
    if value.get("kind") == "TASK_QUEUE_KIND_STICKY":
        value = value | {"name": "sticky"}
    return {key: anonymous(item) for key, item in value.items() if key not in _OF_THE_MACHINE}


async def record(site, name):
    site.name = "recorded"
    site.use(max_steps=200)
    fleet = site.fleet
    async with site.working():
        paused = await fleet.run(script(("refund", {"order": "A"})), session="approved")
        await fleet.send("Be brief", session="approved")
        await fleet.wait("approved")
        await fleet.run(session="approved", decisions=[paused.approvals[0].approve()])
        await fleet.submit(script(("hold", {"gate": "never"})), session="cancelled")
        await until(lambda: site.notes("held"))
        await fleet.cancel("cancelled")
        await fleet.run(
            script(*(("fetch", {"page": n, "size": 20}) for n in range(100))), session="continued"
        )
        site.open("model-refuses")
        with suppress(SurefootError):
            await fleet.run("Hello", session="failed")
        (site.folder / "model-refuses").unlink()
        for session in ("approved", "cancelled", "continued", "failed"):
            await save(site, name, session)
    await record_takeover(site, name)


async def record_takeover(site, name):
    with site:
        dying = await site.worker()
        await site.fleet.submit(script(("hold", {"gate": "taken"})), session="takeover")
        await until(lambda: f"taken {dying.pid}" in site.notes("held"))
    async with site.working():
        await save(site, name, "takeover")


async def save(site, name, session):
    events = anonymous((await site.histories(session))[0].to_json_dict())["events"]
    lines = ",\n".join(json.dumps(event, separators=(",", ":")) for event in events)
    with open(FOLDER / f"{name}-{session}.json", "x", encoding="utf-8") as file:
        file.write(f'{{"events":[\n{lines}\n]}}\n')


if __name__ == "__main__":
    with Temporal() as temporal, tempfile.TemporaryDirectory() as folder:
        asyncio.run(record(Site(temporal, f"sqlite:///{folder}/runs.db", Path(folder)), sys.argv[1]))
