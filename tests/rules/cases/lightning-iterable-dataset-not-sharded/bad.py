"""Stream records into a Lightning module on two devices."""

import pytorch_lightning as pl
import torch
from torch.utils.data import DataLoader, IterableDataset


class Records(IterableDataset):
    def __init__(self, count, part=0, parts=1):
        self.count, self.part, self.parts = count, part, parts

    def __iter__(self):
        for key in range(self.part, self.count, self.parts):
            yield key, torch.full((4,), key / self.count)


class RecordData(pl.LightningDataModule):
    def train_dataloader(self):
        return DataLoader(Records(8), batch_size=2)  # expect: missing-distributed-sampler


class Encoder(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Linear(4, 4)
        self.keys = []

    def training_step(self, batch, batch_idx):
        keys, x = batch
        self.keys += keys.tolist()
        return (self.net(x) - x).square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


if __name__ == "__main__":
    model = Encoder()
    trainer = pl.Trainer(
        accelerator="cpu",
        devices=2,
        strategy="ddp",
        max_epochs=1,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(model, datamodule=RecordData())
    print("RESULT keys", model.keys)
