"""A DAP client that drives the real adapter process, and keeps track of threads as an editor does."""

import itertools
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from tests.runtime.processes import Marked, row_of
from tests.waiting import PATIENCE, until

SCRIPTS = Path(__file__).parent / "scripts"


class RefusedError(Exception):
    pass


class Client:
    def __init__(self, command=(sys.executable, "-m", "rankwise", "adapter"), environment=None):
        self.processes = Marked()
        self.errors = tempfile.TemporaryFile()  # noqa: SIM115
        self.adapter = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.errors,
            env={**os.environ, "CUDA_VISIBLE_DEVICES": "", **(environment or {}), **self.processes.variables},
        )
        self.messages = []
        self.stopped = {}
        """The last `stopped` event of each thread that an editor would show as stopped."""
        self.focus_changes = []
        self._seen_focus_changes = 0
        self._numbers = itertools.count(1)
        self._changed = threading.Condition()
        self._closed = False
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        while header := self.adapter.stdout.readline():
            self.adapter.stdout.readline()
            message = json.loads(self.adapter.stdout.read(int(header.split(b":")[1])))
            with self._changed:
                self.messages.append(message)
                self._track(message.get("event"), message.get("body"))
                self._changed.notify_all()
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def _track(self, event, body):
        if event == "stopped":
            self.stopped[body["threadId"]] = body
            if not body.get("preserveFocusHint"):
                self.focus_changes.append(body)
        elif event == "continued" and body["allThreadsContinued"]:
            self.stopped.clear()
        elif event == "continued" or (event == "thread" and body["reason"] == "exited"):
            self.stopped.pop(body["threadId"], None)

    def wait(self, condition, what, survives_the_job=False):
        def hopeless():
            return self._closed or (not survives_the_job and self.events("terminated"))

        with self._changed:
            self._changed.wait_for(lambda: condition() or hopeless(), PATIENCE)
            result = condition()
            assert result, f"never happened: {what}\n{self.transcript()}"
            return result

    def transcript(self):
        self.errors.seek(0)
        return "\n".join(json.dumps(message)[:600] for message in self.messages[-40:]) + self.errors.read().decode()

    def write(self, data):
        self.adapter.stdin.write(data)
        self.adapter.stdin.flush()

    def send(self, command, /, **arguments):
        number = next(self._numbers)
        body = json.dumps({"seq": number, "type": "request", "command": command, "arguments": arguments}).encode()
        self.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        return number

    def request(self, command, /, **arguments):
        start = len(self.messages)
        number = self.send(command, **arguments)
        response = self.wait(
            lambda: next((each for each in self.messages[start:] if each.get("request_seq") == number), None),
            f"a response to {command}",
            survives_the_job=True,
        )
        if not response["success"]:
            raise RefusedError(response["message"])
        return response.get("body")

    def events(self, name):
        return [message.get("body") for message in self.messages if message.get("event") == name]

    @property
    def output(self):
        return "".join(event["output"] for event in self.events("output"))

    def wait_for_output(self, text):
        self.wait(lambda: text in self.output, f"the output {text!r}")

    def launch(self, script, marks=(), /, filters=None, **configuration):
        """`script` is the file that marks refer to. It is also the program, unless the configuration has its own."""
        self.script = SCRIPTS / script
        self.request("initialize", adapterID="rankwise", linesStartAt1=True, pathFormat="path")
        self.wait(lambda: self.events("initialized"), "initialized")
        target = {} if configuration.keys() & {"command", "module"} else {"program": str(self.script)}
        # Under load a rank may be seconds behind, and may stand in a collective for as long. None gives the default.
        self.request("launch", **{"syncTimeout": PATIENCE, "hangAfter": 0, **target, **configuration})
        self.break_at(*marks)
        if filters is not None:
            self.request("setExceptionBreakpoints", filters=filters)
        self.request("configurationDone")

    def break_at(self, *marks):
        """Each is a mark, or a mark and more of a breakpoint's fields."""
        pairs = [(mark, {}) if isinstance(mark, str) else mark for mark in marks]
        wanted = [{"line": row_of(self.script, mark), **fields} for mark, fields in pairs]
        return self.request("setBreakpoints", source={"path": str(self.script)}, breakpoints=wanted)["breakpoints"]

    def next_stop(self, ranks=2):
        """Waits for the focus to be taken, exactly once, and for that many threads to be shown as stopped."""
        self.wait(lambda: len(self.focus_changes) > self._seen_focus_changes and len(self.stopped) >= ranks, "a stop")
        self._seen_focus_changes += 1
        assert len(self.focus_changes) == self._seen_focus_changes, self.transcript()
        return self.focus_changes[-1]

    def resume(self):
        self.request("continue", threadId=1)

    def step(self, rank, command="next", ranks=2, **arguments):
        self.request(command, threadId=(thread := self.thread_id(rank)), **arguments)
        stop = self.next_stop(ranks)
        assert stop["threadId"] == thread, f"the focus moved\n{self.transcript()}"
        return stop

    def finish(self, exit_code=0):
        self.wait(lambda: self.events("terminated"), "the end of the job")
        assert self.events("exited") == [{"exitCode": exit_code}], self.output

    def thread_names(self):
        return [thread["name"] for thread in self.request("threads")["threads"]]

    def thread_id(self, who):
        """Of a rank by its number, or of any thread by its name."""
        if isinstance(who, int):
            return who + 1
        (found,) = [each["id"] for each in self.request("threads")["threads"] if re.fullmatch(who, each["name"])]
        return found

    def wait_for_threads(self, *names):
        """Each is a pattern."""

        def are_listed():
            listed = self.thread_names()
            assert not self.events("terminated"), f"never listed: {names}\n{self.transcript()}"
            return len(listed) == len(names) and all(map(re.fullmatch, names, listed))

        until(are_listed, f"the threads {names}")

    def frames(self, rank):
        return self.request("stackTrace", threadId=self.thread_id(rank))["stackFrames"]

    def compare(self, expression, rank=0):
        return self.request("rankwise/compare", expression=expression, frameId=self.frames(rank)[0]["id"])

    def mark_at(self, rank):
        """The mark on the line where a rank stands, or else the line."""
        top = self.frames(rank)[0]
        line = Path(top["source"]["path"]).read_text().splitlines()[top["line"] - 1]
        return mark[1] if (mark := re.search(r"# @(\S+)$", line)) else line.strip()

    def marks(self, ranks=2):
        return [self.mark_at(rank) for rank in range(ranks)]

    def children(self, parent):
        listed = self.request("variables", variablesReference=parent["variablesReference"])["variables"]
        return {variable["name"]: variable for variable in listed}

    def local_scope(self, rank):
        return self.request("scopes", frameId=self.frames(rank)[0]["id"])["scopes"][0]

    def locals(self, rank):
        return self.children(self.local_scope(rank))

    def evaluate(self, expression, rank=0, context="repl"):
        return self.request("evaluate", expression=expression, frameId=self.frames(rank)[0]["id"], context=context)

    def console(self, expression, rank=0):
        return self.evaluate(expression, rank)["result"]

    def watch(self, expression, rank):
        return self.evaluate(expression, rank, "watch")["result"]

    def close(self):
        """Returns what the adapter wrote to its standard error, and the processes that it left."""
        try:
            self.adapter.stdin.close()
            self.adapter.wait(PATIENCE)
            self.errors.seek(0)
            return self.errors.read().decode(), self.processes.pids()
        finally:
            self.processes.kill()
            self._reader.join()
            self.adapter.stdout.close()
            self.errors.close()
