"""A Temporal worker for one agent."""

from __future__ import annotations

from datetime import timedelta
from importlib.metadata import version
from typing import Any

from temporalio.client import Client
from temporalio.worker import PollerBehaviorSimpleMaximum, Worker

from surefoot.agent import Agent
from surefoot.durable.steps import HEARTBEAT_SECONDS, Steps
from surefoot.durable.workflow import Run


def worker_for(
    agent: Agent, client: Client, *, queue: str, deps: Any, concurrency: int, drain: float
) -> Worker:
    steps = Steps(agent, deps=deps, concurrency=concurrency)
    return Worker(
        client,
        task_queue=queue,
        build_id=f"surefoot-{version('surefoot')}",  # The default hashes every module, which takes seconds.
        workflows=[Run],
        activities=[steps.step, steps.cancel],
        max_concurrent_activities=concurrency,
        graceful_shutdown_timeout=timedelta(seconds=drain),
        # A step hears of its cancellation only in the answer to a heartbeat.
        max_heartbeat_throttle_interval=timedelta(seconds=HEARTBEAT_SECONDS),
        # Each poll that a frozen worker left open swallows a task, which then has to time out.
        activity_task_poller_behavior=PollerBehaviorSimpleMaximum(1),
        workflow_task_poller_behavior=PollerBehaviorSimpleMaximum(2),
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=2),
    )
