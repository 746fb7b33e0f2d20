"""Evaluate a classifier on a test set whose size is not a multiple of the batch size."""

import torch
from accelerate import Accelerator
from torch.utils.data import DataLoader, TensorDataset


@torch.no_grad()
def evaluate(model, loader, accelerator):
    model.eval()
    correct = total = 0
    for x, labels in loader:
        predictions = model(x).argmax(dim=-1)
        predictions, labels = accelerator.gather((predictions, labels))  # expect: gather-duplicates-samples
        correct += (predictions == labels).sum().item()
        total += len(labels)
    return correct, total


def main():
    accelerator = Accelerator()
    torch.manual_seed(0)
    test_set = TensorDataset(torch.randn(21, 5), torch.randint(3, (21,)))
    model, loader = accelerator.prepare(torch.nn.Linear(5, 3), DataLoader(test_set, batch_size=8))
    correct, total = evaluate(model, loader, accelerator)
    accelerator.print(f"accuracy {correct / total:.3f} over {total} samples")
    accelerator.wait_for_everyone()
    accelerator.end_training()


if __name__ == "__main__":
    main()
