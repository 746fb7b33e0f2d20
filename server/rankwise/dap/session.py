"""Takes the editor's requests, one method each, from the first to the last."""

import asyncio
import traceback
from collections.abc import Awaitable, Callable
from typing import Any

from rankwise.dap import wire
from rankwise.dap.attached import Attached
from rankwise.dap.breakpoints import FILTERS, Breakpoints
from rankwise.dap.editor import Editor
from rankwise.dap.options import read_options
from rankwise.dap.requests import checked_arguments
from rankwise.dap.run import Run
from rankwise.dap.wire import Message, RequestError
from rankwise.runtime.node.launch import Command, LaunchError, prepare
from rankwise.runtime.node.link import RankError

_SUPPORTED = (
    "ClipboardContext CompletionsRequest ConditionalBreakpoints ConfigurationDoneRequest DelayedStackTraceLoading "
    "EvaluateForHovers ExceptionInfoRequest FunctionBreakpoints HitConditionalBreakpoints LogPoints RestartRequest "
    "SetExpression SetVariable SingleThreadExecutionRequests TerminateRequest ValueFormattingOptions"
)
_TOLD_WITHIN = 2.0
_CAPABILITIES = {f"supports{name}": True for name in _SUPPORTED.split()} | {"exceptionBreakpointFilters": FILTERS}


class Session:
    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._breakpoints = Breakpoints(editor)
        self._configured = asyncio.Event()
        self._configuration: Message | None = None
        self._current: Run | None = None
        self._attached: Attached | None = None
        self._supervision: asyncio.Task[None] | None = None
        self._restarting = False
        self._lifecycle = asyncio.Lock()
        self._over = asyncio.Event()
        self._tasks: set[asyncio.Task[None]] = set()
        self._handlers: dict[str, Callable[[Message], Awaitable[Message | None]]] = {
            "initialize": self._initialize,
            "launch": self._launch,
            "attach": self._attach,
            "configurationDone": self._configuration_done,
            "restart": self._restart,
            "terminate": self._terminate,
            "disconnect": self._terminate,
            "setExceptionBreakpoints": self._set_filters,
            "threads": self._threads,
            "continue": self._continue,
            "pause": self._pause,
            "stackTrace": lambda arguments: self._run.inspection.stack_trace(arguments),
            "scopes": lambda arguments: self._run.inspection.scopes(arguments),
            "variables": lambda arguments: self._run.inspection.variables(arguments),
            "setVariable": lambda arguments: self._run.inspection.set_variable(arguments),
            "exceptionInfo": lambda arguments: self._run.inspection.exception_info(arguments),
            "source": lambda arguments: self._run.inspection.source(arguments),
            "evaluate": lambda arguments: self._run.console.evaluate(arguments),
            "rankwise/setStepping": self._set_stepping,
            "rankwise/ranks": self._ranks,
            "rankwise/focus": self._focus,
            "rankwise/compare": lambda arguments: self._run.compare(arguments),
        }

    @property
    def _run(self) -> Run:
        if self._current is None:
            raise RequestError("No job has been launched.")
        return self._current

    async def serve(self, reader: asyncio.StreamReader) -> int:
        """Returns the adapter's exit code."""
        reading = asyncio.create_task(self._read(reader))
        await self._over.wait()
        await self._terminate({})
        return reading.result() if reading.done() else 0

    async def _read(self, reader: asyncio.StreamReader) -> int:
        try:
            while True:
                try:
                    message = await wire.read(reader)
                    if message is None:
                        return 0
                    self._take(message)
                except wire.MalformedMessageError as error:
                    self._editor.output("stderr", f"rankwise: a malformed DAP message was ignored: {error}.\n")
        except wire.BrokenStreamError as error:
            self._editor.output("stderr", f"rankwise: a malformed DAP message ends the session: {error}.\n")
            return 2
        finally:
            self._over.set()

    def _take(self, message: Message) -> None:
        if message.get("type") == "response":
            return
        if message.get("type") != "request" or type(message.get("seq")) is not int:
            raise wire.MalformedMessageError('it is not a request with a "seq"')
        # Each in a task of its own: an expression that never returns must not hold up `disconnect`.
        self._tasks.add(task := asyncio.create_task(self._handle(message)))
        task.add_done_callback(self._tasks.discard)

    async def _handle(self, request: Message) -> None:
        command = str(request.get("command"))
        try:
            arguments = checked_arguments(command, request.get("arguments"))
            self._editor.answer(request, await self._dispatch(command, arguments))
        except (RequestError, LaunchError, RankError) as error:
            self._editor.refuse(request, str(error))
        except Exception as error:
            self._on_fault(error)
            self._editor.refuse(request, f"Rankwise has an internal error in {command}: {error!r}")
        if command == "initialize":
            self._editor.event("initialized")
        elif command == "disconnect":
            self._over.set()

    async def _dispatch(self, command: str, arguments: Message) -> Message | None:
        if self._attached and command not in ("configurationDone", "disconnect"):
            return await self._attached.handle(command, arguments)
        if command in ("setBreakpoints", "setFunctionBreakpoints"):
            return await self._breakpoints.set(command, arguments)
        if command in ("completions", "setExpression"):
            return await self._run.inspection.in_frame(command, arguments)
        if command in ("next", "stepIn", "stepOut"):
            alone = bool(arguments.get("singleThread")) or self._run.stepping == "one"
            self._run.conductor.step(command, arguments["threadId"], alone)
            return None
        if command not in self._handlers:
            raise RequestError(f"The request {command} is not supported.")
        return await self._handlers[command](arguments)

    async def _initialize(self, arguments: Message) -> Message:
        if arguments.get("linesStartAt1") is False or arguments.get("pathFormat", "path") != "path":
            raise RequestError("This adapter needs lines that count from 1, and paths rather than URIs.")
        return _CAPABILITIES

    async def _configuration_done(self, arguments: Message) -> None:
        self._configured.set()

    async def _launch(self, arguments: Message) -> None:
        async with self._lifecycle:
            if self._current:
                raise RequestError("This session has launched its job already.")
            await self._start(arguments)

    async def _attach(self, arguments: Message) -> None:
        if self._current:
            raise RequestError("This session has launched its job already.")
        self._attached = Attached(self._editor, self._configured)
        try:
            await self._attached.attach(arguments)
        except BaseException:
            await self._end()
            self._attached = None
            raise

    async def _restart(self, arguments: Message) -> None:
        async with self._lifecycle:
            stepping = self._run.stepping
            self._restarting = True
            try:
                await self._end()
                await self._start(arguments.get("arguments") or self._configuration or {})
            except LaunchError:
                self._editor.event("terminated")
                raise
            finally:
                self._restarting = False
            self._run.stepping = stepping

    async def _terminate(self, arguments: Message) -> None:
        async with self._lifecycle:
            await self._end()

    async def _start(self, configuration: Message) -> None:
        options = read_options(configuration)
        command = await asyncio.to_thread(prepare, options.launch)
        run = Run(options, self._editor, self._breakpoints, self._configured)
        await run.start(command)
        self._current, self._configuration = run, configuration
        self._supervision = asyncio.create_task(self._supervise(run, command))

    async def _supervise(self, run: Run, command: Command) -> None:
        try:
            exit_code = await run.supervise(command, self._on_fault)
        except Exception as error:
            self._on_fault(error)
            exit_code = 1
        if not self._restarting:
            self._editor.event("exited", exitCode=exit_code)
            self._editor.event("terminated")

    def _on_fault(self, error: BaseException) -> None:
        self._editor.output("stderr", f"rankwise: internal error:\n{''.join(traceback.format_exception(error))}")

    async def _end(self) -> None:
        if self._attached:
            await self._attached.detach()
        if self._current and self._supervision:
            self._current.end()
            await self._supervision

    async def _set_filters(self, arguments: Message) -> Message:
        before = self._breakpoints.observations
        body = await self._breakpoints.set("setExceptionBreakpoints", arguments)
        if (run := self._current) and run.options.debug and self._breakpoints.observations != before:
            # A rank whose GIL is held takes it when it can.
            await asyncio.wait([asyncio.create_task(run.training.tell(run.job.ranks))], timeout=_TOLD_WITHIN)
        return body

    async def _threads(self, arguments: Message) -> Message:
        return {"threads": self._current.threads.listing() if self._current else []}

    async def _continue(self, arguments: Message) -> Message:
        alone = bool(arguments.get("singleThread"))
        self._run.conductor.resume(arguments.get("threadId", 1), alone)
        self._run.watch.reset()
        return {"allThreadsContinued": not alone}

    async def _pause(self, arguments: Message) -> None:
        if not self._run.options.debug:
            raise RequestError("The job was started without debugging.")
        self._run.conductor.pause(arguments.get("threadId"))

    async def _set_stepping(self, arguments: Message) -> dict[str, Any]:
        self._run.stepping = arguments["stepping"]
        return {"stepping": self._run.stepping}

    async def _ranks(self, arguments: Message) -> Message:
        return (
            self._current.view()
            if self._current
            else {"worldSize": 0, "stepping": "all", "groups": [], "warning": None}
        )

    async def _focus(self, arguments: Message) -> None:
        self._run.focus(arguments.get("rank"), arguments.get("threadId"))
