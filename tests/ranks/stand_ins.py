"""The Hub and wandb, replaced by recorders. All of transformers' own code still runs."""

import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import SimpleNamespace

from huggingface_hub import HfApi, ModelCard


def replace_hub(record):
    def create_repo(self, repo_id, **options):
        return SimpleNamespace(repo_id=repo_id)

    def upload(self, repo_id, **options):
        record("upload", repo_id)

    HfApi.create_repo = create_repo
    HfApi.create_commit = HfApi.upload_folder = upload
    ModelCard.load = classmethod(lambda cls, *args, **options: cls("---\ntags: []\n---\n"))


def replace_wandb(record):
    wandb = module_from_spec(ModuleSpec("wandb", loader=None))
    wandb.run = None

    def init(project):
        wandb.run = SimpleNamespace(project=project)
        record("run", project)
        return wandb.run

    def log(values):
        if wandb.run is None:
            raise RuntimeError("wandb.log() before wandb.init()")
        record("log", wandb.run.project)

    wandb.init, wandb.log = init, log
    sys.modules["wandb"] = wandb
