import torch
from transformers import Trainer, TrainerCallback, TrainingArguments


class Regression(Trainer):
    def compute_loss(self, model, inputs, **_):
        loss = model(inputs["input"]).square().mean()  # @loss
        return loss  # @return


class Logging(TrainerCallback):
    def on_step_end(self, *_, **__):
        pass  # @callback


rows = [{"input": torch.full((2,), float(index))} for index in range(12)]
arguments = TrainingArguments(
    "out", per_device_train_batch_size=2, num_train_epochs=1, use_cpu=True, report_to="none", save_strategy="no"
)
trainer = Regression(torch.nn.Linear(2, 1), arguments, train_dataset=rows, callbacks=[Logging()])
trainer.train()
print("finished", trainer.state.global_step)
torch.distributed.barrier()
