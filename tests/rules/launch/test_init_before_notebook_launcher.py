import pytest

from tests.rules.checking import check


def launch(cell):
    return check(
        [
            "import torch\nfrom accelerate import Accelerator, notebook_launcher",
            "def work():\n    accelerator = Accelerator()\n    torch.zeros(1).to(accelerator.device)",
            cell,
            "notebook_launcher(work, num_processes=2)",
            "torch.zeros(1).cuda()",
        ]
    )


@pytest.mark.parametrize(
    "cell",
    [
        "torch.cuda.device_count()",
        "model = torch.nn.Linear(1, 1)",
        "!nvidia-smi",
        "device = torch.device('cuda')",
        "torch.manual_seed(0)",
    ],
)
def test_cuda_is_left_alone(cell):
    launch(cell)


@pytest.mark.parametrize(
    "cell",
    [
        "accelerator = Accelerator()",
        "torch.zeros(1).cuda()",
        "torch.nn.Linear(1, 1).to('cuda')",
        "torch.cuda.get_device_name()",
        "torch.zeros(1, device='cuda')",
    ],
)
def test_touched_first(cell):
    launch(f"{cell}  # expect: init-before-notebook-launcher error")


def test_one_process_is_not_forked():
    check(
        [
            "from accelerate import Accelerator, notebook_launcher\nAccelerator()",
            "notebook_launcher(print, num_processes=1)",
        ]
    )
