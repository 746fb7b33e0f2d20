"""The Hugging Face Hub and experiment trackers."""

from rankwise.libraries.vocabulary import Call, Library, Role

_UPLOADS = ("create_repo", "upload_folder", "upload_file", "upload_large_folder", "create_commit")

HUB = Library(
    packages=("huggingface_hub",),
    calls={
        "huggingface_hub.HfApi": Call(makes="huggingface_hub.HfApi"),
        **{
            f"{owner}.{name}": Call(writes="repo_id path_in_repo", action="upload")
            for owner in ("huggingface_hub", "huggingface_hub.HfApi")
            for name in _UPLOADS
        },
    },
)

TRACKERS = Library(
    packages=("wandb", "mlflow", "tensorboardX"),
    calls={
        "wandb.init": Call(role=Role.TRACKER),
        **{
            f"wandb.{name}": Call(role=Role.TRACK)
            for name in ("log", "watch", "save", "log_artifact", "define_metric", "alert")
        },
        "wandb.config.update": Call(role=Role.TRACK),
        "mlflow.start_run": Call(role=Role.TRACKER),
        "tensorboardX.SummaryWriter": Call("logdir", Role.TRACKER),
    },
    patterns={r"mlflow\.(\w+\.)?(log_\w+|set_tags?)": Call(role=Role.TRACK)},
)

# Arguments with which one run per rank is deliberate.
PER_RANK_RUNS = ("group", "settings", "nested", "run_id", "filename_suffix")
# The environment variables with which a script turns wandb off on some ranks.
SWITCHES_OFF = ("WANDB_MODE", "WANDB_DISABLED")
# The folder that a tracker makes as it starts: the parameters that name it, and the default.
FOLDER_PARAMETERS = ("log_dir", "logdir", "dir")
DEFAULT_FOLDERS = {"SummaryWriter": "runs", "wandb.init": "wandb"}
# What reads from a run, and so fails on ranks without one.
READS_RUN = ("config", "run", "summary")
