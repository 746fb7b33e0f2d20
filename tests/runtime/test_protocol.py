"""The messages between an agent and the watcher, and the socket that carries them."""

import asyncio
import json

import pytest

from rankwise.agent import link
from rankwise.runtime.node.server import AgentServer
from rankwise.runtime.protocol import codec, messages
from rankwise.runtime.protocol.collectives import Collective, Group, Record
from rankwise.runtime.protocol.frames import Frame, library_of
from rankwise.runtime.protocol.messages import Event, Notice, Receipt, from_line, to_line
from rankwise.runtime.protocol.settings import Settings
from rankwise.runtime.protocol.snapshot import Look, Raised, Thread


def test_a_message_arrives_as_it_was_sent():
    stack = (Frame("/train.py", 4, "main"),)
    batch = Collective("batch_isend_irecv", "0", parts=(Collective("send", "0", 1, "device", 1, (), "int8"),))
    groups = {"1": Group((0, 2), {"device": 7}, 600.0)}
    look = Look(2.5, (Thread(stack, "device"),), groups, Record(("device",), (batch,), {"device:0": None}))
    sent = messages.Failure(Raised("ValueError", "ValueError: bad", stack=stack), look, exit_codes={"7": -6})
    assert from_line(to_line(sent, 3), Event) == (sent, 3)


def line(kind, **body):
    return json.dumps({"type": kind, "number": 0, "body": body}).encode()


def test_a_field_that_a_later_release_adds_is_ignored():
    assert from_line(line("Notice", text="hello", colour="red"), Event)[0] == Notice("hello")


@pytest.mark.parametrize(
    ("received", "said"),
    [
        (b"\xff[", "not a message"),
        (line("Farewell"), "not a message"),
        (line("Pause"), "expected Event, not Pause"),
        (line("Notice"), "text"),
        (line("Spawning", children="2"), "Spawning.children: expected int"),
        (line("Exit", look={"threads": [{"activity": "idle"}]}), "Thread.activity: expected one of"),
    ],
)
def test_a_malformed_message_is_refused_with_the_reason(received, said):
    with pytest.raises(codec.ProtocolError, match=said):
        from_line(received, Event)


def told(token=None, version=codec.VERSION):
    """The receipt for a notice over a loopback port, and what the server has said."""
    said = []

    async def accept(hello, reader, writer):
        writer.write(to_line(Receipt(pipes=(from_line(await reader.readline(), Event)[0].text,))))
        await writer.drain()

    def tell(settings):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(link, "Hello", lambda _, *rest: messages.Hello(version, *rest))
            return link.tell(settings, Notice("hello"))

    async def serve():
        server = AgentServer(accept, said.append)
        try:
            settings = Settings(await server.open(unix=False), token or server.token, server.folder)
            return await asyncio.to_thread(tell, settings)
        finally:
            server.close()

    return asyncio.run(serve()), said


def test_without_unix_sockets_the_token_guards_a_loopback_port():
    assert told() == (Receipt(pipes=("hello",)), [])
    assert told(token="guess") == (None, [])


def test_an_agent_of_another_version_is_turned_away_aloud():
    receipt, [said] = told(version=codec.VERSION + 1)
    assert receipt is None
    assert f"version {codec.VERSION + 1}" in said


def test_a_library_is_known_wherever_it_lies(tmp_path):
    for package in ("checkout/accelerate", "target/loaders", "project/models", "project/models/torch"):
        (tmp_path / package).mkdir(parents=True)
        (tmp_path / package / "__init__.py").touch()
    (tmp_path / "target/loaders-1.0.dist-info").mkdir()
    assert library_of(str(tmp_path / "checkout/accelerate/utils/operations.py")) == "accelerate"
    assert library_of(str(tmp_path / "target/loaders/io.py")) == "loaders"
    assert library_of(str(tmp_path / "project/models/net.py")) is None
    assert library_of(str(tmp_path / "project/models/torch/net.py")) is None
