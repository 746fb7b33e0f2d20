"""Makes the model a backend of the real torch, on CPU tensors, in place of NCCL.

What would be native code is here, so its frames are hidden from the agent, and it blocks only by `time.sleep`. A thread
blocks where it would with a GPU: in `item`, `tolist` and `synchronize`, in a barrier, at a group's first
use, and in `destroy_process_group`. A timeout aborts the process from another thread.
"""

import _thread
import functools
import os
import pickle
import sys
import threading
import time

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import _create_work_from_future
from torch.distributed import distributed_c10d as c10d

from tests.nccl.model import Device, Operation

NAME = "standin"
_HERE = os.path.dirname(os.path.abspath(__file__)) + os.sep
_POLL = 0.01
_DTYPES = {
    torch.float32: "Float",
    torch.float64: "Double",
    torch.int64: "Long",
    torch.int32: "Int",
    torch.uint8: "Byte",
}
# These read a collective's result in C++, which copies it from the GPU.
_READ_AT_ONCE = ("_verify_param_shape_across_processes", "_sync_params_and_buffers", "_distributed_broadcast_coalesced")


class _Folder:
    """A board that processes share."""

    def __init__(self, path):
        self._path = path
        os.makedirs(path, exist_ok=True)

    def _file(self, key):
        return os.path.join(self._path, repr(key))

    def __contains__(self, key):
        return os.access(self._file(key), os.F_OK)

    def __getitem__(self, key):
        with open(self._file(key), "rb") as file:
            return pickle.load(file)

    def __setitem__(self, key, value):
        with open(f"{self._file(key)}.draft", "wb") as file:
            pickle.dump(value, file)
        os.replace(file.name, self._file(key))


class _Gpu:
    def __init__(self, rank, profile):
        names = ["TORCH_NCCL_TRACE_BUFFER_SIZE"] if profile in ("2.3", "2.4") else ["TORCH_FR_BUFFER_SIZE"]
        size = int(os.environ.get(names[0], 0 if profile in ("2.3", "2.4") else 2000))
        self.device = Device(rank, _Folder(os.path.abspath("nccl")), profile, size)
        self.lock, self.timeouts, self.batch = _thread.allocate_lock(), {}, None
        self.pid = os.getpid()
        _thread.start_new_thread(self._run, ())

    def _run(self):
        while True:
            with self.lock:
                # The network is a file: while it exists, nothing gets through.
                moved = not os.access("unplugged", os.F_OK) and self.device.advance()
                late = [each for each in self.device.unfinished if self.is_late(each)]
            if late and self.device.profile != "blocking":
                os.write(2, f"[Rank {self.device.rank}] Watchdog caught collective operation timeout\n".encode())
                os.abort()
            time.sleep(0 if moved else _POLL)

    def is_late(self, operation):
        return time.monotonic() - operation.started_at > self.timeouts[operation.group]

    def block(self, operations):
        while unfinished := [each for each in operations if not each.finished]:
            if self.device.profile == "blocking" and any(map(self.is_late, unfinished)):
                raise dist.DistBackendError(f"[Rank {self.device.rank}] Work WorkNCCL() timed out in blocking wait.")
            time.sleep(_POLL)

    def start(self, operation, asynchronous):
        operation.frames = list(_frames())
        if self.batch is not None:
            self.batch.append(operation)
            return None
        self.device.count(operation)
        deadline = time.monotonic() + self.timeouts[operation.group]
        while not self.device.connect(operation):
            if time.monotonic() > deadline:
                raise dist.DistBackendError("retrieving ncclUniqueId from [0] via c10d store got error: wait timeout")
            time.sleep(_POLL)
        with self.lock:
            self.device.start(operation, threading.get_ident(), asynchronous)
        return _Work(operation)

    def dump(self, with_entries=True, with_frames=True, only_active=False):
        if with_entries and self.device.profile == "blocking":
            os.abort()  # The entries point at events that have been freed.
        return pickle.dumps(self.device.dump(with_entries, with_frames))


_gpu = None


def _frames():
    frame = sys._getframe()
    while frame := frame.f_back:
        if not frame.f_code.co_filename.startswith(_HERE):
            yield {"name": frame.f_code.co_name, "filename": frame.f_code.co_filename, "line": frame.f_lineno}


class _Work(dist._Work):
    def __init__(self, operation):
        super().__init__()
        self._operation = operation

    def wait(self, timeout=None):
        _gpu.device.wait(self._operation, threading.get_ident())
        if self._operation.name == "barrier" or _gpu.device.profile == "blocking":
            _gpu.block([self._operation])
        return True


class _Group(dist.ProcessGroup):
    def __init__(self, options, _):
        global _gpu
        super().__init__(options.group_rank, options.group_size)
        self._name = options.group_id
        self._members = tuple(options.global_ranks_in_group or range(options.group_size))
        _gpu = _gpu or _Gpu(self._members[options.group_rank], _profile)
        _gpu.timeouts[self._name] = options.timeout.total_seconds()

    def getBackendName(self):
        return NAME

    def _set_group_name(self, name):
        pass

    def _set_group_desc(self, description):
        pass

    @property
    def group_name(self):
        return self._name

    def _get_sequence_number_for_group(self):
        return _gpu.device.collectives[self._name]

    def shutdown(self):
        _gpu.block([each for each in _gpu.device.unfinished if each.group == self._name])

    def _start(self, name, tensor, on_finish, options=None, peer=None):
        def finish(payloads):
            with torch.no_grad():
                on_finish([torch.tensor(each, dtype=tensor.dtype) for each in payloads])

        values = functools.partial(_tolist, tensor.detach().reshape(-1))
        peer = None if peer is None else self._members[peer]
        operation = Operation(name, self._name, self._members, tuple(tensor.shape), _DTYPES[tensor.dtype], peer)
        operation.payload, operation.on_finish = values, finish
        work = _gpu.start(operation, asynchronous=peer is not None or getattr(options, "asyncOp", True))
        caller = next(_frames(), {}).get("name")
        if caller in _READ_AT_ONCE or caller == "_engine_run_backward":
            # DDP's reducer wants a future of C++'s own. With a GPU it would block as backward ends, or soon after.
            _gpu.block([operation])
            future = torch.futures.Future()
            future.set_result([tensor])
            return _create_work_from_future(future)
        if work and _gpu.device.profile == "blocking" and peer is None and not getattr(options, "asyncOp", True):
            work.wait()
        return work

    def allreduce(self, tensors, options=None):
        return self._start("all_reduce", tensors[0], lambda parts: _put(tensors[0], sum(parts)), options)

    def broadcast(self, tensors, options):
        root = options.rootRank
        return self._start("broadcast", tensors[0], lambda parts: _put(tensors[0], parts[root]), options)

    def allgather(self, outputs, inputs, options=None):
        return self._start("all_gather", inputs[0], lambda parts: list(map(_put, outputs[0], parts)), options)

    def barrier(self, opts=None):
        return self._start("barrier", torch.zeros(1), list, opts)

    def send(self, tensors, peer, tag):
        return self._start("send", tensors[0], list, peer=peer)

    def recv(self, tensors, peer, tag):
        return self._start("recv", tensors[0], lambda parts: _put(tensors[0], parts[0]), peer=peer)


def _put(tensor, values):
    tensor.data.copy_(values.view(tensor.shape))


def _batch_isend_irecv(p2p_op_list):
    _gpu.batch = []
    _plain_batch(p2p_op_list)
    parts, _gpu.batch = _gpu.batch, None
    # As in torch, the group ends inside the call.
    return [_gpu.start(Operation("coalesced", parts[0].group, parts[0].members, parts=parts), asynchronous=True)]


def _synchronising(read):
    def synchronise_first(*args):
        if _gpu and _gpu.pid == os.getpid():
            _gpu.block(_gpu.device.awaited_by(threading.get_ident()))
        return read(*args)

    return synchronise_first


_tolist, _plain_batch, _profile = torch.Tensor.tolist, dist.batch_isend_irecv, None


def install(profile):
    """Before `init_process_group(NAME)`."""
    global _profile
    _profile = profile
    if stacks := sys.modules.get("_rankwise.agent.stacks"):
        stacks.hidden_folders.append(_HERE)
    dist.Backend.register_backend(NAME, _Group, extended_api=True, devices=["cpu"])
    native = torch._C._distributed_c10d
    if profile in ("2.3", "2.4"):
        del native._dump_fr_trace
    native._dump_nccl_trace = (lambda: _gpu.dump()) if profile == "2.3" else (lambda *flags: _gpu.dump(*flags))
    torch.Tensor.item, torch.Tensor.tolist = _synchronising(torch.Tensor.item), _synchronising(_tolist)
    torch.cpu.Stream.synchronize = _synchronising(lambda stream: None)
    torch.cuda.synchronize = lambda: _gpu.block(list(_gpu.device.unfinished))
    dist.batch_isend_irecv = c10d.batch_isend_irecv = _batch_isend_irecv
