"""Stand-ins for what this machine lacks."""

import os


def two_gpus(folder):
    """Variables that put an `nvidia-smi` on the path."""
    program = folder / "nvidia-smi"
    program.write_text(
        "#!/bin/sh\necho '0, GPU-aa11, NVIDIA H100, 80500, 81559'\necho '1, GPU-bb22, NVIDIA GB10, [N/A], [N/A]'\n"
    )
    program.chmod(0o755)
    return {"PATH": f"{folder}{os.pathsep}{os.environ['PATH']}", "CUDA_VISIBLE_DEVICES": "0,1"}
