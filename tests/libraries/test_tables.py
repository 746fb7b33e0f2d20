"""The tables against the installed libraries, so that a renamed API fails here and not silently for users."""

import inspect

import pytest

from rankwise.analysis import heuristics
from rankwise.fixes.collator import PADDING_PARAMETERS, SEQ2SEQ_PARAMETERS
from rankwise.libraries import index, standard, types
from rankwise.libraries.vocabulary import OWN_BATCH, WRAPPED_MODEL, Role, Trait
from tests.libraries.resolving import checked, has_attribute, merged, parameters, real

CALLS = merged("calls")
# A class on which the tables' methods of an unknown object are found.
OWNERS = {
    "torch.Tensor": "backward bfloat16 chunk cpu cuda double float half requires_grad_ tensor_split to",
    types.MODULE: "eval load_state_dict named_parameters parameters state_dict",
    types.DISTRIBUTED_SAMPLER: "set_epoch",
    "torch.distributed.tensor.DTensor": "full_tensor",
    "transformers.GPT2LMHeadModel": "add_adapter enable_input_require_grads generate gradient_checkpointing_enable"
    " push_to_hub resize_token_embeddings save_pretrained",
    types.PATH: "exists is_dir is_file mkdir read_bytes read_text unlink write_bytes write_text",
}
SPELLINGS = """
    accelerate.accelerator.Accelerator accelerate.state.PartialState accelerate.utils.operations.gather_object
    accelerate.data_loader.skip_first_batches accelerate.launchers.notebook_launcher accelerate.utils.DeepSpeedPlugin
    accelerate.DistributedDataParallelKwargs peft.utils.get_peft_model_state_dict transformers.trainer.Trainer
    transformers.optimization.get_scheduler transformers.trainer_utils.set_seed transformers.pipelines.pipeline
    torch.distributed.distributed_c10d.all_reduce torch.distributed.device_mesh.init_device_mesh
    torch.distributed.nn.functional.all_gather torch.distributed.algorithms.join.Join
    torch.distributed._composable.fsdp.fully_shard
    torch.distributed.fsdp.fully_sharded_data_parallel.FullyShardedDataParallel
    torch.distributed.checkpoint.state_dict_saver.save torch.distributed.checkpoint.state_dict_loader.load
    torch.nn.parallel.distributed.DistributedDataParallel torch.nn.parallel.DataParallel torch.random.manual_seed
    torch.nn.utils.clip_grad.clip_grad_norm_ torch.utils.data.dataloader.DataLoader
    torch.utils.data.dataset.random_split
    torch.utils.data.distributed.DistributedSampler torch.multiprocessing.spawn.start_processes
""".split()  # noqa: SIM905


def target(name):
    found = real(name)
    return getattr(found, name.rpartition(".")[2]) if inspect.ismodule(found) else found


@pytest.mark.parametrize("name", checked(CALLS))
def test_call_exists_with_its_leading_parameters(name):
    function = target(name)
    assert callable(function)
    # The functional collectives call their tensor `self`.
    listed = CALLS[name].parameters.split()["_functional_collectives" in name :]
    if listed and not inspect.isbuiltin(function):
        try:
            positional, every = parameters(function)
        except ValueError:
            return  # Written in C, with no signature.
        assert listed == (positional + [each for each in every if each not in positional])[: len(listed)]


@pytest.mark.parametrize("name", checked(name for name, call in CALLS.items() if call.action == "upload"))
def test_upload_names_its_repository(name):
    assert "repo_id" in parameters(target(name))[1]


def test_fields_name_parameters_that_the_call_has():
    for name in checked(CALLS):
        call = CALLS[name]
        for field in (call.syncs, call.writes, call.reads, call.needs_bare):
            unlisted = set(field.split()) - {"self", "return", "*", *call.parameters.split()}
            assert not unlisted or unlisted & set(parameters(target(name))[1]), name


@pytest.mark.parametrize("owner", OWNERS)
def test_methods_of_unknown_objects_exist(owner):
    for name in OWNERS[owner].split():
        assert f"*.{name}" in CALLS
        assert callable(getattr(real(owner), name))


@pytest.mark.parametrize("name", checked(merged("attributes")))
def test_attribute_exists(name):
    owner, _, attribute = name.rpartition(".")
    assert has_attribute(real(owner), attribute)


def test_accelerator_has_what_it_is_said_to_share_with_its_state():
    shared = [name for name in (*CALLS, *merged("attributes")) if name.startswith(f"{types.STATE}.")]
    missing = {name for name in shared if not has_attribute(real(types.ACCELERATOR), name.rpartition(".")[2])}
    assert missing == {f"{types.STATE}.destroy_process_group"}


@pytest.mark.parametrize(
    "name", checked(set(merged("bases")) - {types.ACCELERATOR, "accelerate.state.AcceleratorState"})
)
def test_base_is_a_real_base(name):
    assert issubclass(real(name), real(merged("bases")[name]))


@pytest.mark.parametrize("name", checked(merged("overrides")))
def test_override_exists_with_the_parameters_that_it_is_passed(name):
    usual = {
        WRAPPED_MODEL: "model",
        OWN_BATCH: "inputs",
        types.TRAINING_ARGUMENTS: "args",
        types.TRAINER_STATE: "state",
    }
    passed, actual = merged("overrides")[name], parameters(real(name))[0]
    assert len(passed) <= len(actual)
    assert all(usual[kind] == parameter for kind, parameter in zip(passed, actual, strict=False) if kind)


@pytest.mark.parametrize("name", checked(index.SWITCHES))
def test_switch_is_an_argument(name):
    switch = index.SWITCHES[name][0]
    function = real(name)
    # A logger's levels pass their keywords on to `log`.
    passed_on = real(f"{name.rpartition('.')[0]}.log") if "logging" in name else function
    assert switch in parameters(function)[1] or f'kwargs.pop("{switch}"' in inspect.getsource(passed_on)


@pytest.mark.parametrize("name", checked({*heuristics.IMPORTS.values(), *heuristics.TYPES.values()}))
def test_conventional_name_exists(name):
    assert real(name) is not None


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_other_spelling_finds_the_entry_of_the_same_object(spelling):
    name, _ = index.function(spelling)
    assert name in CALLS
    assert inspect.unwrap(target(name)) is inspect.unwrap(target(spelling))


def test_collator_parameters_are_whole_and_in_order():
    assert list(SEQ2SEQ_PARAMETERS) == parameters(real("transformers.DataCollatorForSeq2Seq"))[0]
    assert list(PADDING_PARAMETERS) == parameters(real("transformers.DataCollatorWithPadding"))[0]


def test_tolerant_arguments_exist():
    functions = ("os.makedirs", "shutil.rmtree", "shutil.copytree", "pathlib.Path.unlink")
    assert set(standard.TOLERANT) <= {name for function in functions for name in parameters(real(function))[1]}


def test_every_collective_of_torch_is_listed():
    c10d = real("torch.distributed.distributed_c10d")
    functions = {name: getattr(c10d, name) for name in c10d.__all__ if inspect.isfunction(getattr(c10d, name))}
    collectives = {name for name, function in functions.items() if "async_op" in parameters(function)[1]}
    assert {name for name in collectives if f"torch.distributed.{name}" not in CALLS} == set()


@pytest.mark.parametrize(
    ("module", "base", "kind"),
    [
        ("torch.nn", types.MODULE, types.MODULE),
        ("torch.optim", types.OPTIMIZER, types.OPTIMIZER),
        ("torch.optim.lr_scheduler", types.SCHEDULER, types.SCHEDULER),
    ],
)
def test_patterns_take_no_class_for_what_it_is_not(module, base, kind):
    classes = {name: each for name, each in vars(real(module)).items() if inspect.isclass(each)}
    own = {name: each for name, each in classes.items() if each.__module__.startswith(module)}
    taken = {name for name in own if index.type_of_class(f"{module}.{name}") == kind}
    assert len(taken) > 10
    assert {name for name in taken if not issubclass(own[name], real(base))} == set()


def test_layers_said_to_have_no_buffers_have_none():
    layers = {"BatchNorm2d": (2,), "SyncBatchNorm": (2,), "LayerNorm": (2,), "GroupNorm": (1, 2), "LSTM": (2, 2)}
    layers |= {"InstanceNorm2d": (2,), "Embedding": (2, 2), "TransformerEncoderLayer": (2, 1), "RMSNorm": (2,)}
    for name, arguments in layers.items():
        has_buffers = bool(list(real(f"torch.nn.{name}")(*arguments).buffers()))
        assert index.function(f"torch.nn.{name}")[1].traits & (Trait.BUFFERS if has_buffers else Trait.NO_BUFFERS), name


def test_every_auto_model_and_schedule_of_transformers_is_known():
    names = dir(real("transformers"))
    models = [name for name in names if name.startswith("AutoModel")]
    schedules = [name for name in names if name.endswith("_schedule_with_warmup")]
    assert models
    assert schedules
    assert {index.function(f"transformers.{name}.from_pretrained")[1].role for name in models} == {Role.MODEL}
    for name in schedules:
        listed, actual = (
            index.function(f"transformers.{name}")[1].parameters.split(),
            parameters(real(f"transformers.{name}"))[0],
        )
        assert all(one == other for one, other in zip(listed, actual, strict=False) if one in actual), name
