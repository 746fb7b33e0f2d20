"""One run of the job within a session, from its launch to its end. A restart makes a new one."""

import asyncio
import contextlib
import importlib.util
import itertools
import os
import time
from collections.abc import Awaitable, Callable

from rankwise.dap import comparison
from rankwise.dap.breakpoints import Breakpoints
from rankwise.dap.conductor import Conductor
from rankwise.dap.console import Console
from rankwise.dap.editor import Editor
from rankwise.dap.inspection import Inspection, ask_agent
from rankwise.dap.member import Member, label
from rankwise.dap.options import Options
from rankwise.dap.overview import overview
from rankwise.dap.sightings import Lookout
from rankwise.dap.threads import Threads
from rankwise.dap.training import Training
from rankwise.dap.wire import Message, RequestError
from rankwise.doctor.checks import quick_warnings
from rankwise.runtime.diagnosis.graph import is_busy
from rankwise.runtime.diagnosis.labels import ranks_label
from rankwise.runtime.diagnosis.report import Report
from rankwise.runtime.monitor import Limits
from rankwise.runtime.node.companion import Companion
from rankwise.runtime.node.job import Job, Listener
from rankwise.runtime.node.launch import Command, LaunchError
from rankwise.runtime.node.link import RankError
from rankwise.runtime.node.output import labelled
from rankwise.runtime.node.rank import Rank
from rankwise.runtime.node.tethered import Tether
from rankwise.runtime.protocol.messages import Arrival, Fingerprint, StepEnded
from rankwise.runtime.protocol.settings import Debugging, task_variables
from rankwise.runtime.watch import Watch

_VIEW_INTERVAL, _IMPORTS_INTERVAL = 0.25, 1.0
_ATTACHED_BY = 15.0
_SKIPPED_FRAME = "Frame skipped from debugging"
"""pydevd says so on every rank, when a step passes through our hooks."""
_COMPARE_WITHIN = 120.0
_ATTACH = {"justMyCode": False, "isOutputRedirected": True, "steppingResumesAllThreads": False}


class Run(Listener):
    def __init__(self, options: Options, editor: Editor, breakpoints: Breakpoints, configured: asyncio.Event) -> None:
        self.options, self.stepping = options, options.stepping
        self._editor, self._breakpoints, self._configured = editor, breakpoints, configured
        self.job = Job(self, verifies=options.debug and options.verify is not False)
        self.threads = Threads(editor, breakpoints)
        self._tether = Tether(self.job, editor.output)
        lookout = Lookout(self.job, self.threads)
        self.conductor = Conductor(
            self.job, self.threads, lookout, options.sync_timeout, self._tether.drain, time.monotonic
        )
        self.inspection = Inspection(self.threads, options.just_my_code)
        self.console = Console(self.threads, self.inspection, lambda: self.conductor.focus)
        self.watch = Watch(self.job, Limits(options.hang_after), options.launch.cwd, self._publish, self._is_held)
        self.training = Training(
            self.job, self.watch.verifier, breakpoints, self.threads, self.conductor, editor, options
        )
        self._tasks: set[asyncio.Task[None]] = set()
        self._last_view: Message | None = None

    async def start(self, command: Command) -> None:
        self._breakpoints.start_run(None if self.options.debug else "The job was started without debugging.")
        try:
            await self._tether.start(self._for_debugging(command), self._debugging(command))
        except BaseException:
            self._close()
            raise

    def _for_debugging(self, command: Command) -> Command:
        if self.options.debug:
            # NCCL's monitor ends a process whose watchdog has not been heard from.
            command.environment["TORCH_NCCL_ENABLE_MONITORING"] = "0"
            # Otherwise Hydra catches every exception before it can stop a rank.
            command.environment.setdefault("HYDRA_FULL_ERROR", "1")
        return command

    def _debugging(self, command: Command) -> Debugging | None:
        options, launch = self.options, self.options.launch
        if not options.debug:
            return None
        spec = importlib.util.find_spec("debugpy")
        if spec is None or spec.origin is None:
            raise LaunchError("debugpy is missing from Rankwise's own installation. Install Rankwise again.")
        single = not launch.uses_shell and launch.launcher == "accelerate" and launch.nproc == 1
        folder = os.path.dirname(spec.origin)
        ranks = None if options.ranks is None else tuple(options.ranks)
        chosen, inherited = launch.gpus is not None, task_variables(command.environment)
        return Debugging(
            folder, ranks, options.just_my_code, options.stop_on_entry, command.cpu_only, single, chosen, inherited
        )

    async def supervise(self, command: Command, on_error: Callable[[BaseException], None]) -> int:
        """Returns the job's exit code, when nothing of it is left."""
        duties = [self.conductor.run(), self.watch.run(), self._keep_view_fresh(), self._check_machine(command)]
        duties += [self._keep_breakpoints_true(), self.training.spare_short_steps()]

        async def reporting_faults(duty: Awaitable[None]) -> None:
            try:
                await duty
            except Exception as error:
                on_error(error)

        tasks = [asyncio.create_task(reporting_faults(duty)) for duty in duties]
        try:
            exit_code = await self._tether.wait()
            await self.job.until_gone()
            self._tether.drain()
            if not self.job.ending:  # Some observations wait for more steps.
                await self.watch.finish_verifying()
            await self.watch.conclude(exit_code)
            if not (self.job.ever_attached or self.job.ending or self.conductor.stop_number):
                self._breakpoints.set_obstacle(self.job.why_no_rank())
            if exit_code and not self.job.ending and (refusal := self.job.bad_arguments):
                self._editor.event("rankwise/badArguments", message=refusal.message, usage=refusal.usage)
            self._send_view()
            return exit_code
        finally:
            for task in tasks:
                task.cancel()
            self._close()

    def end(self) -> None:
        self._tether.end()

    def _close(self) -> None:
        self._tether.close()
        self.job.close()

    async def _check_machine(self, command: Command) -> None:
        launch = self.options.launch
        nproc = None if launch.uses_shell or launch.launcher == "python" else launch.nproc
        words = launch.command.split() if launch.command else command.words
        for warning in self.options.warnings + await asyncio.to_thread(
            quick_warnings, words, command.environment, launch.cwd, nproc
        ):
            self.job.notify(warning)

    def say(self, text: str) -> None:
        self._editor.output("console", text)

    def pipes_for(self, arrival: Arrival) -> list[str]:
        return self._tether.pipes_for(arrival)

    def joined(self, rank: Rank) -> None:
        self._tether.joined(rank.arrival)
        if rank.arrival.debugged:
            self.threads.add(rank)
        elif self.options.debug:  # It is never stopped, and its steps are compared all the same.
            self._tasks.add(task := asyncio.create_task(self._tell_when_configured(rank)))
            task.add_done_callback(self._tasks.discard)

    async def _tell_when_configured(self, rank: Rank) -> None:
        await self._configured.wait()
        await self.training.tell([rank])

    async def step_ended(self, rank: Rank, step: StepEnded) -> str | None:
        return await self.training.step_ended(rank, step)

    async def stands_by(self, companion: Companion) -> None:
        if companion.arrival.debugged:
            self.threads.add(companion)
        await self._configured.wait()
        await self._breakpoints.stand_by(companion)

    def changed(self, rank: Rank) -> None:
        member = self.threads.member_of(rank)
        if member and (rank.exited or rank not in self.job.ranks):
            self._remove(member)

    def _remove(self, member: Member) -> None:
        self._breakpoints.forget(member)
        self.threads.remove(member)
        self.conductor.left()

    async def failing(self, rank: Rank) -> None:
        await self.watch.before_failure(rank)

    async def restarting(self) -> None:
        await self.watch.before_restart()
        self.training.forget_ranks()
        self.say("rankwise: new ranks are starting, and attach in place of the old.\n")

    async def debug(self, rank: Rank, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        member = self.threads.member_of(rank)
        if member is None:
            return
        member.connect(writer)
        configuring = asyncio.create_task(self._configure(member))
        try:
            await member.listen(reader, self.conductor.stopped, lambda event: self._on_event(member, event))
        finally:
            configuring.cancel()
            if member in self.threads.companions:
                self._remove(member)

    async def _configure(self, member: Member) -> None:
        await self._configured.wait()
        # pydevd takes requests in order, so none needs waiting for.
        member.send("initialize", adapterID="rankwise")
        member.send("setDebuggerProperty", multiThreadsSingleNotification=False)
        member.send("attach", **_ATTACH)
        self._breakpoints.give_to(member)
        if not member.companion:
            await self.training.tell([member.rank])
        await member.send("configurationDone")
        member.ready = True
        self.conductor.joined(member)

    def _on_event(self, member: Member, message: Message) -> None:
        event, body = message.get("event"), message.get("body") or {}
        if event == "condition":
            self._tether.drain()
            self._breakpoints.note_condition(member, body["id"], body["error"])
        elif event == "output" and body.get("category") != "telemetry" and body["output"].strip():  # A logpoint.
            if body["output"].startswith(_SKIPPED_FRAME):
                return
            self._tether.drain()
            self._editor.output(body.get("category") or "console", labelled(body["output"], member.name))

    def _is_held(self) -> bool:
        return bool(self.threads.stops())

    def _publish(self, report: Report) -> None:
        if report.verdict == "stall" and any(is_busy(each.snapshot) and not each.waits for each in report.standings):
            return  # `hangAfter` is short, and whoever wonders about a rank that is at work can pause it.
        self._tether.drain()
        self._editor.output("stderr" if report.verdict == "failure" else "console", report.text)
        if report.verdict != "failure":
            self._editor.event("rankwise/hang", text=report.text, report=report.as_json())
        if report.verdict == "deadlock" and self.threads.members and not self.threads.shown:
            self.conductor.pause(None, reason="deadlock")

    def view(self) -> Message:
        groups, warning = overview(self.job, self.threads), self.threads.warning(self.threads.members)
        return {"worldSize": self.job.world_size, "stepping": self.stepping, "groups": groups, "warning": warning}

    def _send_view(self) -> None:
        if (view := self.view()) != self._last_view:
            self._last_view = view
            self._editor.event("rankwise/ranksChanged", **view)

    async def _keep_view_fresh(self) -> None:
        while True:
            await asyncio.sleep(_VIEW_INTERVAL)
            self._send_view()

    async def _keep_breakpoints_true(self) -> None:
        for turn in itertools.count(1):
            await asyncio.sleep(_IMPORTS_INTERVAL)
            is_overdue = turn * _IMPORTS_INTERVAL == _ATTACHED_BY and not (
                self.job.ever_attached or self.threads.everyone
            )
            if is_overdue and (obstacle := self.job.obstacle()):  # The first process to attach takes this back.
                self._breakpoints.set_obstacle(obstacle)
                self.job.notify(obstacle)
            with contextlib.suppress(RankError):
                for member in self.threads.members[:1]:
                    await self._breakpoints.look_for_copies(member)

    def focus(self, number: int | None, thread_id: int | None) -> None:
        if number is None and thread_id is None:
            raise RequestError("The request rankwise/focus lacks 'rank'.")
        by_rank = (member for member in self.threads.members if member.number == number)
        member = next(by_rank, None) if thread_id is None else self.threads.find(thread_id)[0]
        if member is None:
            raise RequestError(f"rank {number} has exited, or is not being debugged.")
        self.conductor.show_focused(member)

    async def compare(self, arguments: Message) -> Message:
        origin, expression = await self.console.frame_for(arguments), arguments["expression"].strip()
        fingerprints: dict[Member, Message] = {}
        members = self.threads.companions if origin.member.companion else self.threads.members
        taken = f"Taken at stop {self.conductor.stop_number}, {origin.frame}"
        counters = origin.member.position.counters if origin.member.position else ()
        if named := [f"{each.name} = {each.value}" for each in counters if each.name != "_"]:
            taken += f", with {', '.join(named)} on {origin.member.name}"

        async def take(member: Member) -> None:
            try:
                if frame := await self.console.counterpart(member, origin):
                    fingerprints[member] = await ask_agent(
                        member, Fingerprint(expression, frame.depth), _COMPARE_WITHIN
                    )
            except (RankError, RequestError) as error:
                fingerprints[member] = {"kind": "error", "value": str(error)}

        await asyncio.gather(*map(take, members))
        left_out = set(range(self.job.world_size)) - {member.number for member in fingerprints}
        notes = [f"Left out, as not stopped or blocked in {origin.frame.function}: {ranks_label(left_out)}."]
        ordered = dict(sorted(fingerprints.items(), key=lambda pair: pair[0].order))
        table = comparison.compare_among(
            expression, ordered, notes if left_out else [], label, lambda group: sorted({each.number for each in group})
        )
        if warning := self.threads.warning(fingerprints):
            table["notes"].insert(0, warning)
        return table | {"taken": f"{taken}.", "warning": warning}
