"""One test's fleet: an agent, its store, and workers in this process or in others."""

import asyncio
import json
import os
import subprocess
import time
import uuid
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from temporalio.client import Client

from surefoot.durable import Fleet
from tests.fleet import fleet_agents
from tests.support.command import SUREFOOT, surefoot

AGENT = f"{Path(fleet_agents.__file__)}:agent"


async def until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (value := await found if asyncio.iscoroutine(found := condition()) else found):
        assert time.monotonic() < deadline, "It did not happen in time."
        await asyncio.sleep(0.05)
    return value


def activities(history):
    events = (event.activity_task_scheduled_event_attributes for event in history.events)
    return [event.activity_type.name for event in events if event.activity_type.name]


class Site:
    def __init__(self, temporal, store, folder):
        self.address, self.store, self.folder = temporal.address, store, folder
        self.name = f"test-{uuid.uuid4().hex[:8]}"
        self.processes = []
        self.use()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for process in self.processes:
            process.kill()
            process.wait()

    def use(self, store=None, **options):
        """Replaces the agent of this process."""
        self.agent = fleet_agents.build(store or self.store, self.folder, self.name, **options)
        self.fleet = Fleet(self.agent, temporal=self.address)

    def notes(self, name):
        return fleet_agents.notes(self.folder, name)

    def open(self, gate):
        (self.folder / gate).touch()

    @property
    def environment(self):
        return {"FLEET_AGENT": json.dumps([self.store, str(self.folder), self.name])}

    @asynccontextmanager
    async def working(self, patience=180, **options):
        task = asyncio.create_task(self.fleet.work(**{"drain_timeout": 0, **options}))
        try:
            async with asyncio.timeout(patience):
                yield
        finally:
            task.cancel()
            with suppress(asyncio.CancelledError):
                await task

    def start(self, command, *arguments, env=None):
        log = self.folder / f"process-{len(self.processes)}.log"
        with log.open("wb") as output:
            process = subprocess.Popen(
                [*SUREFOOT, command, AGENT, "--temporal", self.address, *arguments],
                cwd=self.folder,
                env=os.environ | self.environment | (env or {}),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        process.said = log.read_text
        self.processes.append(process)
        return process

    async def worker(self, *arguments, env=None):
        process = self.start("worker", *arguments, env=env)
        await until(lambda: "Working on queue" in process.said() or process.poll() is not None)
        assert process.poll() is None, process.said()
        return process

    async def command(self, name, *arguments, env=None, **options):
        words = (name, AGENT, "--temporal", self.address, *arguments)
        return await asyncio.to_thread(
            surefoot, *words, cwd=self.folder, env=self.environment | (env or {}), **options
        )

    async def handle(self, session, run_id=None):
        client = await Client.connect(self.address)
        return client.get_workflow_handle(f"{self.fleet.queue}:{session}", run_id=run_id)

    async def status(self, session):
        """The workflow's, once it has closed."""
        handle = await self.handle(session)
        with suppress(Exception):
            await handle.result()
        return (await handle.describe()).status.name

    async def histories(self, session):
        """Those of the session's latest workflow, oldest first."""
        await self.status(session)
        found, run_id = [], None
        while run_id != "":
            found.insert(0, await (await self.handle(session, run_id)).fetch_history())
            run_id = found[0].events[0].workflow_execution_started_event_attributes.continued_execution_run_id
        return found
