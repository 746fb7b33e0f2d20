"""Which threads could start a collective. A wrong no gets a healthy job ended, and a wrong yes hides a deadlock."""

import asyncio
import contextlib
import functools
import http.server
import multiprocessing.pool
import os
import socketserver
import threading
from concurrent.futures import ProcessPoolExecutor

import pytest

from rankwise.agent.threads import Threads
from tests.waiting import until


def send(*_):
    """The program's own code, which may do anything."""


async def send_later():
    await asyncio.Event().wait()


class Handler(socketserver.BaseRequestHandler):
    handle = send


@contextlib.contextmanager
def event_loop(schedule):
    loop = asyncio.new_event_loop()
    kept = schedule(loop)
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        yield thread, "select"
    finally:
        if kept:
            loop.call_soon_threadsafe(kept.cancel)
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.run_until_complete(asyncio.sleep(0))
        loop.close()


@contextlib.contextmanager
def server(handler):
    with socketserver.TCPServer(("127.0.0.1", 0), handler) as listening:
        thread = threading.Thread(target=listening.serve_forever, args=[0.05])
        thread.start()
        try:
            yield thread, "select"
        finally:
            listening.shutdown()
            thread.join()


@contextlib.contextmanager
def pool(callback):
    released = threading.Event()
    with multiprocessing.pool.ThreadPool(1) as workers:
        workers.apply_async(released.wait, callback=callback)
        try:
            yield workers._result_handler, "_handle_results"
        finally:
            released.set()


@contextlib.contextmanager
def executor(callback, folder):
    """Its worker waits for a pipe to be opened."""
    os.mkfifo(pipe := folder / "pipe")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as workers:
        future = workers.submit(pipe.read_text)
        if callback:
            future.add_done_callback(callback)
        try:
            yield workers._executor_manager_thread, "select"
        finally:
            pipe.write_text("")


@pytest.mark.parametrize(
    ("start", "bystander"),
    [
        (lambda _: event_loop(lambda loop: None), True),
        (lambda _: event_loop(lambda loop: loop.create_task(asyncio.sleep(3600))), True),
        (lambda _: event_loop(lambda loop: loop.create_task(send_later())), False),
        (lambda _: event_loop(lambda loop: loop.call_later(3600, functools.partial(send))), False),
        (lambda _: server(http.server.SimpleHTTPRequestHandler), True),
        (lambda _: server(Handler), False),
        (lambda _: pool(None), True),
        (lambda _: pool(send), False),
        (lambda folder: executor(None, folder), True),
        (lambda folder: executor(send, folder), False),
    ],
)
def test_a_thread_of_the_standard_library_is_judged_by_what_it_will_call(tmp_path, start, bystander):
    with start(tmp_path) as (thread, function):

        def waiting():
            described = (each for each in Threads().describe() if each.name == thread.name)
            return next((each for each in described if each.stack[0].function == function), None)

        assert until(waiting, "the thread's wait").bystander == bystander
