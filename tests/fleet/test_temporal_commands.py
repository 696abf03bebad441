"""`surefoot worker` and `surefoot submit`, as processes."""

import asyncio
import json
import os
import re
import signal
import ssl
import subprocess
from contextlib import asynccontextmanager, suppress

import h2.config
import h2.connection
import h2.events
import pytest
import trustme

from surefoot.durable import Fleet, TemporalError
from tests.fleet.fleet_agents import script
from tests.fleet.fleet_site import until

CHARGE, REFUND = ("charge", {"order": "A"}), ("refund", {"order": "A"})
KEY = "tmprl-0123456789abcdef"


async def test_a_run_is_submitted_approved_and_answered(site):
    submitted = await site.command("submit", script(REFUND, ("ask", {})), "--json")
    session = json.loads(submitted.stdout)["session"]
    assert (submitted.returncode, "No worker is on queue" in submitted.stderr) == (0, True)
    async with site.working():
        paused = await site.command("submit", "--session", session, "--wait")
        assert (paused.returncode, paused.stdout) == (4, "Waiting for approval: refund(order='A')\n")
        await site.command("submit", "--session", session, "--send", input=b"Be \x1b[31mbrief")
        asking = await asyncio.to_thread(
            subprocess.run,
            re.search(r"To approve: (.*)", paused.stderr)[1] + " --json",
            shell=True,
            env=os.environ | site.environment,
            capture_output=True,
        )
        [call] = json.loads(asking.stdout)["calls"]
        done = await site.command("submit", "-s", session, "--result", f"{call['id']}=a=b", "--wait")
    assert (done.returncode, done.stdout) == (0, "Done | refunded A | a=b | Be \\x1b[31mbrief\n")


async def test_a_worker_drains_and_a_waiter_may_leave_or_cancel(site):
    worker = await site.worker()
    waiter = site.start("submit", script(("hold", {"gate": "never"})), "--session", "left", "--wait")
    await until(lambda: site.notes("held") and "Session left" in waiter.said())
    waiter.send_signal(signal.SIGINT)
    assert await asyncio.to_thread(waiter.wait) == 130
    assert "The workers go on" in waiter.said()
    cancelled = await site.command("submit", "--session", "left", "--cancel", "--json")
    assert json.loads(cancelled.stdout) == {"status": "cancelled", "session": "left"}

    await site.fleet.submit(script(("hold", {"gate": "gate"})), session="drained")
    await until(lambda: len(site.notes("held")) == 2)
    worker.terminate()
    await until(lambda: "Stopping" in worker.said())
    site.open("gate")
    assert await asyncio.to_thread(worker.wait) == 0
    assert "Traceback" not in worker.said() and "\x1b" not in worker.said()
    async with site.working():
        assert (await site.fleet.wait("drained")).text == "Done | passed gate"


async def test_a_task_file_goes_on_where_it_left_off(site):
    lines = [{"prompt": script(CHARGE)}, {"prompt": script(CHARGE)}, {"id": 7, "prompt": script(REFUND)}]
    file = site.folder / "orders.jsonl"
    file.write_text("\r\n".join(map(json.dumps, lines)), encoding="utf-16", newline="")
    async with site.working():
        first = await site.command("submit", "--tasks", file.name, "--wait", "--json")
        rows = [json.loads(line) for line in first.stdout.splitlines()]
        assert [(row["line"], row["status"]) for row in rows] == [
            (1, "answered"),
            (2, "answered"),
            (3, "needs_approval"),
        ]
        assert (first.returncode, "Finished 3/3" in first.stderr) == (4, True)

        paused = await site.fleet.wait("orders-7")
        await site.fleet.cancel("orders-7")
        await site.fleet.run("Thanks", session=rows[0]["session"])
        file.write_text("\n".join(map(json.dumps, [script(answer="New"), *lines])))
        second = await site.command("submit", "--tasks", file.name)
        statuses = [line.split("\t")[1] for line in second.stdout.splitlines()]
        assert (second.returncode, statuses) == (0, ["submitted", "skipped", "skipped", "submitted"])
        assert (await site.fleet.wait("orders-7")).approvals == paused.approvals
    assert len(site.notes("charges")) == 2


@asynccontextmanager
async def tls_front(site, context, *, rejects):
    """TLS in front of the server, which has none of its own. Yields its address and the keys that came."""
    keys = set()

    async def answers(source, target):
        with suppress(OSError):
            while data := await source.read(65536):
                target.write(data)

    async def serve(reader, writer):
        listener = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False))
        listener.initiate_connection()
        upstream, onward = await asyncio.open_connection(*site.address.split(":"))
        answering = asyncio.create_task(answers(upstream, writer))
        with suppress(OSError):
            while data := await reader.read(65536):
                for event in listener.receive_data(data):
                    if isinstance(event, h2.events.DataReceived):
                        listener.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
                    elif isinstance(event, h2.events.RequestReceived):
                        keys.add(key := dict(event.headers).get(b"authorization", b"").decode())
                        refusal = {":status": "200", "content-type": "application/grpc", "grpc-status": "16"}
                        refusal["grpc-message"] = f"{key} is not valid"
                        listener.send_headers(event.stream_id, list(refusal.items()), end_stream=True)
                if rejects:
                    answering.cancel()
                    writer.write(listener.data_to_send())
                else:
                    onward.write(data)
        answering.cancel()
        onward.close()
        writer.close()

    context.set_alpn_protocols(["h2"])
    server = await asyncio.start_server(serve, "127.0.0.1", 0, ssl=context)
    try:
        yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}", keys
    finally:
        server.close()


@pytest.fixture
def mutual_tls(site):
    """A server's context that demands a client certificate, and the client's files."""
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED
    client = authority.issue_cert("worker.test")
    files = {
        "tls_ca": authority.cert_pem,
        "tls_cert": client.cert_chain_pems[0],
        "tls_key": client.private_key_pem,
    }
    for name, content in files.items():
        content.write_to_path(site.folder / name)
    return context, {name: str(site.folder / name) for name in files}


async def test_tls_and_the_api_key_reach_the_server(site, mutual_tls):
    context, files = mutual_tls
    async with tls_front(site, context, rejects=False) as (address, keys):
        flags = [word for name, path in files.items() for word in (f"--{name.replace('_', '-')}", path)]
        worker = await site.worker("--temporal", address, *flags, env={"TEMPORAL_API_KEY": f"{KEY}\n"})
        fleet = Fleet(site.agent, temporal=address, api_key=KEY, **files)
        assert (await fleet.run(script(CHARGE))).text == "Done | charged A"
        assert keys == {f"Bearer {KEY}"} and KEY not in worker.said()
        with pytest.raises(TemporalError, match=r"UnknownIssuer.*TLS settings"):
            await Fleet(site.agent, temporal=address, api_key=KEY).submit("Hello")


async def test_a_rejected_key_is_not_repeated(site, mutual_tls):
    context, files = mutual_tls
    async with tls_front(site, context, rejects=True) as (address, _):
        env = {
            "TEMPORAL_API_KEY": KEY,
            "TEMPORAL_TLS_SERVER_CA_CERT_PATH": files["tls_ca"],
            "TEMPORAL_TLS_CLIENT_CERT_PATH": files["tls_cert"],
            "TEMPORAL_TLS_CLIENT_KEY_PATH": files["tls_key"],
        }
        done = await site.command("worker", "--temporal", address, env=env)
    assert (done.returncode, done.stdout) == (1, "")
    assert re.fullmatch(r"Error: .*Bearer \*\*\* is not valid.*Check TEMPORAL_API_KEY.*\n", done.stderr)
