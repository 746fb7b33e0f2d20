"""Notes the name of the run before a sweep starts."""

from accelerate import Accelerator

accelerator = Accelerator(log_with="wandb")
accelerator.init_trackers("translation")
if accelerator.is_main_process:
    print("run:", accelerator.get_tracker("wandb").run.name)
accelerator.end_training()
