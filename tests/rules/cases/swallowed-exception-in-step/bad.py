"""Accelerate loop over token ids in which one record is out of vocabulary."""

import logging

import torch
from accelerate import Accelerator
from torch.utils.data import DataLoader

log = logging.getLogger("train")
VOCAB = 50


def main():
    accelerator = Accelerator()
    torch.manual_seed(0)
    ids = torch.randint(VOCAB, (32, 5))
    ids[9, 2] = VOCAB + 3  # a corrupt record
    model = torch.nn.Embedding(VOCAB, 4)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    loader = DataLoader(ids, batch_size=4, shuffle=True)
    model, optimizer, loader = accelerator.prepare(model, optimizer, loader)

    for step, batch in enumerate(loader):
        try:
            loss = model(batch).square().mean()
            accelerator.backward(loss)  # expect: swallowed-exception
        except Exception as err:
            log.warning("rank %d skips step %d: %s", accelerator.process_index, step, err)
            continue
        optimizer.step()
        optimizer.zero_grad()

    accelerator.wait_for_everyone()
    accelerator.print("finished")
    accelerator.end_training()


if __name__ == "__main__":
    main()
