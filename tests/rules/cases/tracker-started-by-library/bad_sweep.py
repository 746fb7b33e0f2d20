"""Notes the name of the run before a sweep starts."""

from accelerate import Accelerator

accelerator = Accelerator(log_with="wandb")
accelerator.init_trackers("translation")
print("run:", accelerator.get_tracker("wandb").run.name)  # expect: tracker-on-every-rank
accelerator.end_training()
