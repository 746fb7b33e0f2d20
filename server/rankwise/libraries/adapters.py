"""PEFT and diffusers: the libraries that take a model and read its attributes."""

from rankwise.libraries import types
from rankwise.libraries.vocabulary import Call, Library, Role, Trait

_LOAD = "pretrained_model_name_or_path"

PEFT = Library(
    packages=("peft",),
    calls={
        "peft.get_peft_model": Call("model", Role.ADAPT, types.PEFT_MODEL, needs_bare="model"),
        "peft.PeftModel.from_pretrained": Call("model model_id", Role.ADAPT, types.PEFT_MODEL, reads="model_id"),
        "peft.prepare_model_for_kbit_training": Call("model", Role.TRAIT, traits=Trait.HOOKS),
        "peft.get_peft_model_state_dict": Call("model", needs_bare="model"),
        "peft.set_peft_model_state_dict": Call("model", needs_bare="model"),
        f"{types.PEFT_MODEL}.save_pretrained": Call(
            "save_directory", writes="save_directory", collective="state_dict", if_sharded=True
        ),
        f"{types.PEFT_MODEL}.push_to_hub": Call(
            "repo_id", writes="repo_id", action="upload", collective="state_dict", if_sharded=True
        ),
    },
    patterns={
        r"peft\.AutoPeftModel\w*\.from_pretrained": Call(
            _LOAD, Role.MODEL, types.PEFT_MODEL, reads=_LOAD, devices="device_map"
        )
    },
    bases={types.PEFT_MODEL: types.MODULE},
)

DIFFUSERS = Library(
    packages=("diffusers",),
    calls={
        "diffusers.training_utils.EMAModel": Call("parameters", needs_bare="parameters model"),
        "diffusers.optimization.get_scheduler": Call(
            "name optimizer step_rules num_warmup_steps num_training_steps", Role.SCHEDULER, types.SCHEDULER
        ),
        "diffusers.optimization.get_cosine_schedule_with_warmup": Call(
            "optimizer num_warmup_steps num_training_steps", Role.SCHEDULER, types.SCHEDULER
        ),
        "diffusers.training_utils.set_seed": Call("seed", Role.SEED, generators="torch numpy random"),
        f"{types.DIFFUSION_MODEL}.save_pretrained": Call(
            "save_directory", writes="save_directory", collective="state_dict", if_sharded=True
        ),
        f"{types.PIPELINE}.save_pretrained": Call("save_directory", writes="save_directory"),
        "*.register_to_config": Call(role=Role.RESHAPE),
    },
    patterns={
        r"diffusers\.\w*Pipeline\w*(\.from_pretrained)?": Call(
            _LOAD, makes=types.PIPELINE, reads=_LOAD, needs_bare="*"
        ),
        r"diffusers\.\w*Pipeline\.save_lora_weights": Call("save_directory", writes="save_directory"),
        r"diffusers\.(\w+Model|Autoencoder\w+|\w+Adapter)(\.from_\w+)?": Call(_LOAD, Role.MODEL, types.DIFFUSION_MODEL),
    },
    bases={types.DIFFUSION_MODEL: types.MODULE},
)
