"""A Lightning callback that keeps a snapshot every second epoch."""

import pytorch_lightning as pl
import torch
from torch.utils.data import DataLoader, TensorDataset


class Regressor(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Linear(4, 1)

    def training_step(self, batch, batch_idx):
        x, y = batch
        return torch.nn.functional.mse_loss(self.net(x), y)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


class Snapshot(pl.Callback):
    def on_train_epoch_end(self, trainer, pl_module):
        due = trainer.current_epoch % 2 == 0
        if due:
            trainer.save_checkpoint(f"snapshots/epoch{trainer.current_epoch}.ckpt")


def main():
    pl.seed_everything(0)
    data = TensorDataset(torch.randn(32, 4), torch.randn(32, 1))
    trainer = pl.Trainer(
        accelerator="cpu",
        devices=2,
        strategy="ddp",
        max_epochs=3,
        callbacks=[Snapshot()],
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(Regressor(), DataLoader(data, batch_size=4))
    print("RESULT finished")


if __name__ == "__main__":
    main()
