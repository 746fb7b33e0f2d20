"""A rank without torch: `plain.py [SCENE]`."""

import argparse
import ast
import ctypes
import json
import multiprocessing
import os
import sys
import threading
import time

RANK = int(os.environ["RANK"])  # @early


def double(value):
    result = value * 2  # @inside
    return result


def wait_for(name):
    while not os.path.exists(name):
        time.sleep(0.01)


def count():
    total = 0
    for index in range(5):
        total += index  # @add
        twice = double(index)  # @call
        text = json.dumps(twice)  # @library
    print("total", total, text)  # @print
    breakpoint()
    print("to stderr", file=sys.stderr)  # @written
    os.write(1, "native \N{SNOWMAN}".encode())


def spin():
    turns = 0
    while not os.path.exists("stop"):
        turns += 1  # @spin
    thread = threading.Thread(target=double, args=(RANK,), name="loader")
    thread.start()
    thread.join()


def late():
    if RANK == 1:
        wait_for("go")
    arrived = True  # @meet
    return arrived


def slow():
    for step in range(3):
        if RANK == 0 and step < 2:
            wait_for(f"saved-{step}")
        first = step  # @first
        second = first + 1  # @second
        print("step", second)  # @third


def drift():
    for micro in range(3):
        ids = [micro, *range(1, 100)]
        ids[77] += RANK  # @counted
    for item in "abc":
        ids.append(item)  # @uncounted


def load(queue):
    queue.put("idle")
    wait_for("go")
    queue.put(double(RANK + 1))


def children():
    for method in sys.argv[2:]:
        context = multiprocessing.get_context(method)
        queue = context.Queue()
        child = context.Process(target=load, args=(queue,))
        child.start()
        print(method, queue.get())
        print(method, queue.get())
        child.join()


def strict():
    parser = argparse.ArgumentParser()
    parser.add_argument("--data", required=True)
    parser.parse_args(sys.argv[2:])


def native():
    secret = {"rank": RANK}
    print("ready", flush=True)
    if RANK == 0:
        time.sleep(3600)  # @sleep
    ctypes.PyDLL(None).sleep(3600)  # @gil
    return secret


def fail():
    batch = [RANK, "seven"]
    if RANK == 0:
        return wait_for("go")
    return int(batch[1])  # @raise


def fail_in_library():
    sys.excepthook = lambda *_: print("a hook of the program's own")
    return json.loads("{") if RANK == 1 else wait_for("go")


def walk():
    for _ in range(2):
        list(ast.walk(ast.parse("1")))  # @walk


def show():
    print(json.dumps({"cwd": os.getcwd(), "args": sys.argv[2:], "path": sys.path, "env": dict(os.environ)}))


if __name__ == "__main__":
    globals()[sys.argv[1] if sys.argv[1:] else "count"]()
