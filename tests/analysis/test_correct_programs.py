"""Correct code in the styles of well-kept training projects, where many things meet that each invite a false alarm."""

import pytest

from tests.rules.checking import check
from tests.rules.openings import with_accelerator, with_ddp, with_fsdp, with_group, with_imports, with_transformers


def test_run_alone_or_under_torchrun_with_accumulation():
    check("""
        import os, time
        from contextlib import nullcontext
        import numpy as np, torch
        from torch.distributed import destroy_process_group, init_process_group
        from torch.nn.parallel import DistributedDataParallel as DDP
        out_dir, wandb_log, accumulation, device, compile = "out", False, 40, "cuda", True
        exec(open("configurator.py").read())
        ddp = int(os.environ.get("RANK", -1)) != -1
        if ddp:
            init_process_group(backend="nccl")
            ddp_rank, ddp_local_rank = int(os.environ["RANK"]), int(os.environ["LOCAL_RANK"])
            device = f"cuda:{ddp_local_rank}"
            torch.cuda.set_device(device)
            master, offset = ddp_rank == 0, ddp_rank
        else:
            master, offset = True, 0
        if master:
            os.makedirs(out_dir, exist_ok=True)
        torch.manual_seed(1337 + offset)
        class GPT(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.head = torch.nn.Linear(1, 1)
            def forward(self, x):
                return self.head(x).sum()
        def get_batch():
            data = np.memmap("train.bin", mode="r")
            return data[torch.randint(len(data), (8,))].to(device)
        model = GPT().to(device)
        if os.path.exists(os.path.join(out_dir, "ckpt.pt")):
            model.load_state_dict(torch.load(os.path.join(out_dir, "ckpt.pt"), map_location=device)["model"])
        optimizer, scaler = model.configure_optimizers(), torch.amp.GradScaler()
        if compile:
            model = torch.compile(model)
        if ddp:
            model = DDP(model, device_ids=[ddp_local_rank])
        @torch.no_grad()
        def estimate():
            model.eval()
            losses = [model(get_batch()).item() for _ in range(9)]
            model.train()
            return sum(losses)
        if wandb_log and master:
            import wandb
            wandb.init()
        raw, step, best = model.module if ddp else model, 0, 1e9
        while True:
            if step % 100 == 0 and master:
                loss = estimate()
                if wandb_log:
                    wandb.log({"loss": loss})
                if loss < best:
                    best = loss
                    torch.save({"model": raw.state_dict()}, os.path.join(out_dir, "ckpt.pt"))
            for micro in range(accumulation):
                if ddp:
                    model.require_backward_grad_sync = micro == accumulation - 1
                loss = model(get_batch()) / accumulation
                scaler.scale(loss).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            scaler.step(optimizer)
            if master:
                print(raw.estimate_mfu(time.time()))
            step += 1
            if step > 1000:
                break
        if ddp:
            destroy_process_group()
    """)


def test_ranks_kept_on_the_arguments_and_helpers_in_another_file():
    check(
        """
        import argparse, os, torch, torchvision, tools
        def train_one_epoch(model, optimizer, loader, args):
            log = tools.Log()
            for image, target in log.every(loader, 10):
                loss = torch.nn.functional.cross_entropy(model(image.to(args.device)), target)
                loss.backward()
                optimizer.step()
                log.total += loss.item()
        def evaluate(model, loader):
            log = tools.Log()
            with torch.inference_mode():
                for image, target in log.every(loader, 10):
                    log.total += model(image).sum().item()
            log.synchronise()
            if log.total != len(loader.dataset) and torch.distributed.get_rank() == 0:
                print("biased")
            return log.total
        def main(args):
            tools.start(args)
            train, test = torchvision.datasets.ImageFolder("a"), torchvision.datasets.ImageFolder("b")
            if args.distributed:
                sampler = torch.utils.data.distributed.DistributedSampler(train)
                test_sampler = torch.utils.data.distributed.DistributedSampler(test, shuffle=False)
            else:
                sampler, test_sampler = torch.utils.data.RandomSampler(train), None
            loader = torch.utils.data.DataLoader(train, sampler=sampler, num_workers=args.workers)
            test_loader = torch.utils.data.DataLoader(test, sampler=test_sampler)
            model = bare = torchvision.models.resnet50().to(args.device)
            optimizer = torch.optim.SGD(model.parameters())
            if args.distributed:
                model = torch.nn.parallel.DistributedDataParallel(model, device_ids=[args.gpu])
                bare = model.module
            best = 0
            for epoch in range(args.epochs):
                if args.distributed:
                    sampler.set_epoch(epoch)
                train_one_epoch(model, optimizer, loader, args)
                score = evaluate(model, test_loader)
                tools.save_on_master({"model": bare.state_dict()}, os.path.join(args.out, "last.pth"))
                if score < best:
                    break
                best = score
        if __name__ == "__main__":
            main(argparse.ArgumentParser().parse_args())
    """,
        tools="""
        import os, time, torch
        import torch.distributed as dist
        def ready():
            if not dist.is_available():
                return False
            if not dist.is_initialized():
                return False
            return True
        def save_on_master(*args, **kwargs):
            if (dist.get_rank() if ready() else 0) == 0:
                torch.save(*args, **kwargs)
        def start(args):
            if "RANK" in os.environ and "WORLD_SIZE" in os.environ:
                args.rank, args.gpu = int(os.environ["RANK"]), int(os.environ["LOCAL_RANK"])
            elif "SLURM_PROCID" in os.environ:
                args.rank = int(os.environ["SLURM_PROCID"])
                args.gpu = args.rank % torch.cuda.device_count()
            else:
                args.distributed = False
                return
            args.distributed = True
            torch.cuda.set_device(args.gpu)
            dist.init_process_group(rank=args.rank)
            dist.barrier()
        class Log:
            def __init__(self):
                self.total = 0
            def every(self, items, period):
                end = time.time()
                for item in items:
                    yield item
                    if time.time() - end > period:
                        print(self.total)
            def synchronise(self):
                if not ready():
                    return
                total = torch.tensor(self.total, device="cuda")
                dist.barrier()
                dist.all_reduce(total)
                self.total = total.tolist()
    """,
    )


def test_one_spawn_for_each_node():
    check("""
        import argparse, shutil, torch, torchvision
        import torch.distributed as dist
        import torch.multiprocessing as mp
        def worker(gpu, per_node, args):
            args.gpu = gpu
            if args.distributed:
                if args.spawn:
                    args.rank = args.rank * per_node + gpu
                dist.init_process_group(world_size=args.world_size, rank=args.rank)
            model = torchvision.models.__dict__[args.arch]()
            if args.distributed:
                if args.gpu is not None:
                    torch.cuda.set_device(args.gpu)
                    model = torch.nn.parallel.DistributedDataParallel(model.cuda(args.gpu), device_ids=[args.gpu])
                else:
                    model = torch.nn.parallel.DistributedDataParallel(model.cuda())
            elif args.arch.startswith("vgg"):
                model.features = torch.nn.DataParallel(model.features)
            else:
                model = torch.nn.DataParallel(model).cuda()
            if args.resume:
                if args.gpu is None:
                    checkpoint = torch.load(args.resume)
                else:
                    checkpoint = torch.load(args.resume, map_location=f"cuda:{args.gpu}")
                model.load_state_dict(checkpoint["state_dict"])
            for epoch in range(args.epochs):
                model(torch.ones(1)).sum().backward()
                if not args.spawn or (args.spawn and args.rank == 0):
                    torch.save({"state_dict": model.state_dict()}, "last.pt")
                    shutil.copyfile("last.pt", "best.pt")
        if __name__ == "__main__":
            args = argparse.ArgumentParser().parse_args()
            args.distributed = args.world_size > 1 or args.spawn
            per_node = torch.cuda.device_count()
            if args.spawn:
                mp.spawn(worker, nprocs=per_node, args=(per_node, args))
            else:
                worker(args.gpu, per_node, args)
    """)


def test_accelerate_with_hooks_resuming_and_uploads():
    with_accelerator("""
        import math
        from huggingface_hub import HfApi
        from tqdm.auto import tqdm
        from transformers import get_scheduler
        if accelerator.is_main_process:
            if args.push:
                api = HfApi()
                repo = api.create_repo(args.name, exist_ok=True).repo_id
                with open(os.path.join(args.out, ".gitignore"), "w+") as ignore:
                    ignore.write("step_*")
        accelerator.wait_for_everyone()
        def save_hook(models, weights, folder):
            if accelerator.is_main_process:
                for each in models:
                    each.save_pretrained(os.path.join(folder, "model"))
                    weights.pop()
        accelerator.register_save_state_pre_hook(save_hook)
        derived = args.steps is None
        if derived:
            args.steps = args.epochs * math.ceil(len(loader) / args.accumulation)
        scheduler = get_scheduler(
            "linear", optimizer, 0, args.steps if derived else args.steps * accelerator.num_processes
        )
        model, optimizer, loader, eval_loader, scheduler = accelerator.prepare(
            model, optimizer, loader, eval_loader, scheduler
        )
        bar, done = tqdm(range(args.steps), disable=not accelerator.is_local_main_process), 0
        if args.resume:
            latest = sorted(os.listdir(args.out), key=os.path.getctime)[-1]
            accelerator.load_state(latest)
            done = int(latest.removeprefix("step_"))
        for epoch in range(args.epochs):
            active = accelerator.skip_first_batches(loader, done) if args.resume and epoch == 0 else loader
            for step, batch in enumerate(active):
                with accelerator.accumulate(model):
                    accelerator.backward(model(**batch).loss)
                    optimizer.step()
                    scheduler.step()
                if accelerator.sync_gradients:
                    bar.update(1)
                    done += 1
                    if done % args.every == 0:
                        if accelerator.is_main_process:
                            for old in os.listdir(args.out)[:-2]:
                                shutil.rmtree(os.path.join(args.out, old))
                        accelerator.save_state(os.path.join(args.out, f"step_{done}"))
                if done >= args.steps:
                    break
            losses = []
            for batch in eval_loader:
                with torch.no_grad():
                    losses.append(accelerator.gather_for_metrics(model(**batch).loss.repeat(8)))
            try:
                perplexity = math.exp(torch.cat(losses).mean())
            except OverflowError:
                perplexity = float("inf")
            accelerator.wait_for_everyone()
            accelerator.unwrap_model(model).save_pretrained(
                args.out, is_main_process=accelerator.is_main_process, save_function=accelerator.save
            )
            if accelerator.is_main_process:
                tokenizer.save_pretrained(args.out)
                if args.push:
                    api.upload_folder(repo_id=repo, folder_path=args.out)
        accelerator.end_training()
    """)


def test_rank_zero_validates_a_copy_and_tells_the_others_to_stop():
    check("""
        import copy, os, torch
        import torch.distributed as dist
        from torch.nn.parallel import DistributedDataParallel as DDP
        from project import Detector, Stopper, make_loader, parse
        RANK, LOCAL_RANK = int(os.getenv("RANK", -1)), int(os.getenv("LOCAL_RANK", -1))
        def de_parallel(model):
            return model.module if type(model) in (torch.nn.DataParallel, DDP) else model
        class Average:
            def __init__(self, model):
                self.ema = copy.deepcopy(de_parallel(model)).eval()
            def update(self, model):
                self.ema.load_state_dict(de_parallel(model).state_dict())
        def train(options):
            model = Detector()
            average = Average(model) if RANK in {-1, 0} else None
            loader = make_loader(options.data, rank=LOCAL_RANK)
            if RANK in {-1, 0}:
                held_out = make_loader(options.data, rank=-1)
            if RANK == -1 and torch.cuda.device_count() > 1:
                model = torch.nn.DataParallel(model)
            if RANK != -1:
                model = DDP(model, device_ids=[LOCAL_RANK])
            model.names = options.names
            stopper, stop = Stopper(), False
            for epoch in range(options.epochs):
                if RANK != -1:
                    loader.sampler.set_epoch(epoch)
                for images in loader:
                    model(images).sum().backward()
                    if average:
                        average.update(model)
                if RANK in {-1, 0}:
                    score = sum(average.ema(images) for images in held_out)
                    stop = stopper(epoch, score)
                    torch.save({"model": copy.deepcopy(de_parallel(model)).half(), "names": model.names}, "last.pt")
                if RANK != -1:
                    box = [stop if RANK == 0 else None]
                    dist.broadcast_object_list(box, 0)
                    if RANK != 0:
                        stop = box[0]
                if stop:
                    break
        if __name__ == "__main__":
            if LOCAL_RANK != -1:
                dist.init_process_group()
            train(parse())
    """)


def test_fsdp_saves():
    with_fsdp("""
        import torch.distributed.checkpoint as dcp
        from torch.distributed.fsdp import FullStateDictConfig, StateDictType
        def save_full(model, rank):
            with FSDP.state_dict_type(model, StateDictType.FULL_STATE_DICT, FullStateDictConfig(rank0_only=True)):
                weights = model.state_dict()
            if rank == 0:
                model.save_pretrained("out", state_dict=weights)
        def save_shard(model, rank):
            with FSDP.state_dict_type(model, StateDictType.LOCAL_STATE_DICT):
                torch.save(model.state_dict(), f"out/{rank}.pt")
        save_full(model, rank)
        save_shard(model, rank)
        dcp.save({"model": model.state_dict()}, storage_writer=dcp.FileSystemWriter("out"))
        dcp.load({"model": model.state_dict()}, checkpoint_id="out")
        with FSDP.summon_full_params(model, rank0_only=True):
            if rank == 0:
                print([each.norm() for each in model.parameters()])
    """)


def test_deepspeed_engine():
    with_imports("""
        import deepspeed
        deepspeed.init_distributed()
        torch.cuda.set_device(deepspeed.comm.get_local_rank())
        engine, optimizer, loader, _ = deepspeed.initialize(args=args, model=Net(), training_data=dataset)
        for step, batch in enumerate(loader):
            engine.backward(engine(batch.to(engine.local_rank)))
            engine.step()
            if engine.is_gradient_accumulation_boundary() and step % 100 == 0:
                engine.save_checkpoint("out")
        weights = {}
        for name, parameter in engine.module.named_parameters():
            with deepspeed.zero.GatheredParameters([parameter], enabled=args.stage == 3):
                if engine.global_rank == 0:
                    weights[name] = parameter.data.cpu()
        if engine.global_rank == 0:
            torch.save(weights, "out/model.bin")
    """)


def test_lightning_module():
    check("""
        import json, torch
        import lightning as L
        from lightning.pytorch.utilities import rank_zero_only
        from torch.utils.data import DataLoader, TensorDataset
        class Data(L.LightningDataModule):
            def prepare_data(self):
                torch.save(torch.ones(9), "data.pt")
            def train_dataloader(self):
                return DataLoader(TensorDataset(torch.load("data.pt")), shuffle=True)
        class Model(L.LightningModule):
            def training_step(self, batch, index):
                loss = self(batch)
                self.log("loss", loss, sync_dist=True)
                return loss
            def on_validation_epoch_end(self):
                scores = self.all_gather(self.scores)
                if self.trainer.is_global_zero:
                    torch.save(scores, "scores.pt")
                self.dump()
            @rank_zero_only
            def dump(self):
                json.dump({}, open("a.json", "w"))
        if __name__ == "__main__":
            trainer = L.Trainer(devices=4, strategy="ddp")
            trainer.fit(Model(), Data())
            trainer.save_checkpoint("last.ckpt")
    """)


def test_trainer_subclass_whose_saver_the_library_guards():
    with_transformers("""
        class Mine(Trainer):
            def _save(self, output_dir=None, state_dict=None):
                torch.save(self.args, os.path.join(output_dir, "arguments.bin"))
                self.processing_class.save_pretrained(output_dir)
            def prediction_step(self, model, inputs, prediction_loss_only, ignore_keys=None):
                return model.generate(**inputs)
            def compute_loss(self, model, inputs, **kwargs):
                loss = model(**inputs).loss
                self.losses.append(self.accelerator.gather_for_metrics(loss).mean().item())
                return loss
            def save_predictions(self, rows):
                if not self.is_world_process_zero():
                    return
                Path(self.args.output_dir, "rows.json").write_text(json.dumps(rows))
        trainer = Mine(model, TrainingArguments("out", deepspeed="ds.json"))
        trainer.train()
        weights = trainer.model.state_dict()
        if trainer.args.should_save:
            trainer._save("out", state_dict=weights)
        trainer.save_predictions(trainer.predict(held_out))
    """)


@pytest.mark.parametrize("model", ["peft.get_peft_model(model, args.lora)", "diffusers.UNet2DModel()"])
def test_saver_that_is_told_who_is_main(model):
    with_accelerator(f"""
        import diffusers, peft
        net = accelerator.prepare({model})
        accelerator.unwrap_model(net).save_pretrained("out", is_main_process=accelerator.is_main_process)
    """)


def test_diffusion_with_validation_on_the_main_process():
    with_accelerator("""
        from diffusers import AutoencoderKL, StableDiffusionPipeline, UNet2DConditionModel
        from diffusers.training_utils import EMAModel
        vae, unet = AutoencoderKL.from_pretrained("a").requires_grad_(False), UNet2DConditionModel.from_pretrained("a")
        ema = EMAModel(unet.parameters(), model_cls=UNet2DConditionModel, model_config=unet.config)
        if args.train_text:
            unet, model, loader = accelerator.prepare(unet, model, loader)
        else:
            unet, loader = accelerator.prepare(unet, loader)
        for epoch in range(args.epochs):
            for batch in loader:
                latents = vae.encode(batch).latent_dist.sample() * vae.config.scaling_factor
                accelerator.backward(unet(latents, model(batch)).sample.sum())
                ema.step(unet.parameters())
            if accelerator.is_main_process:
                ema.copy_to(unet.parameters())
                text = accelerator.unwrap_model(model) if args.train_text else model
                pipeline = StableDiffusionPipeline.from_pretrained(
                    "a", unet=accelerator.unwrap_model(unet), text_encoder=text, vae=vae
                )
                pipeline("a cat").images[0].save("cat.png")
                pipeline.save_pretrained("out")
                del pipeline
    """)


def test_shards_of_an_inference_job_are_merged():
    with_accelerator("""
        from accelerate.utils import gather_object
        model.to(accelerator.device)
        answers = []
        with accelerator.split_between_processes(dataset) as prompts:
            for prompt in prompts:
                try:
                    answers.append(model.generate(**tokenizer(prompt)))
                except RuntimeError:
                    continue
                if len(answers) > 9:
                    break
        torch.save(answers, f"part{accelerator.process_index}.pt")
        answers = gather_object(answers)
        if accelerator.is_main_process:
            for index in range(accelerator.num_processes):
                torch.load(f"part{index}.pt")
                os.remove(f"part{index}.pt")
    """)


def test_gathering_rows_of_unequal_length_by_hand():
    with_ddp("""
        def gather_rows(rows):
            size = torch.tensor([len(rows)])
            sizes = [torch.zeros(1) for _ in range(world_size)]
            dist.all_gather(sizes, size)
            longest = max(int(each.item()) for each in sizes)
            if longest == 0:
                return []
            if size != longest:
                rows = torch.cat([rows, torch.zeros(longest - size)])
            parts = [torch.empty(longest) for _ in sizes]
            dist.all_gather(parts, rows)
            parts[rank] = rows
            return parts
        for x in loader:
            for part in gather_rows(model(x)[x > 0]):
                dist.barrier()
    """)


def test_reducing_every_entry_of_a_local_container():
    with_ddp("""
        for x in loader:
            losses = {"box": model(x).sum(), "class": model(x).mean()}
            for name, value in sorted(losses.items()):
                if torch.is_tensor(value):
                    dist.all_reduce(value)
            for output in model(x):
                dist.all_reduce(output)
            for key in x:
                dist.broadcast(x[key], 0)
            for parameter in model.parameters():
                if parameter.grad is not None:
                    dist.all_reduce(parameter.grad)
            for part in x.chunk(4):
                model(part).sum().backward()
            for start in range(0, len(x), 2):
                model(x[start : start + 2]).sum().backward()
    """)


def test_name_of_the_run_is_broadcast():
    with_group("""
        def shared(value):
            box = [value]
            dist.broadcast_object_list(box)
            return box[0]
        seed = shared(random.randrange(99))
        torch.manual_seed(seed)
        train, test = torch.utils.data.random_split(dataset, [9, 1])
        resume = shared(os.path.exists("last.pt") if rank == 0 else None)
        if resume:
            dist.barrier()
    """)


def test_each_rank_broadcasts_in_turn():
    with_group("""
        for source in range(world_size):
            if source == rank:
                dist.broadcast(torch.ones(1), source)
            else:
                dist.broadcast(torch.empty(1), source)
        for index, parameter in enumerate(Net().parameters()):
            if index % world_size == rank:
                parameter.add_(1)
            dist.broadcast(parameter, index % world_size)
    """)


def test_rank_zero_downloads_and_the_node_waits():
    with_group("""
        def fetch(name):
            if local_rank == 0 and not os.path.exists(name):
                load_data(name)
            dist.barrier()
        try:
            if rank == 0:
                load_data()
        except OSError:
            print("offline")
        dist.barrier()
        fetch("a")
    """)


def test_generation_with_synchronised_stopping():
    with_fsdp("""
        finished = False
        while True:
            flag = torch.tensor(0.0 if finished else 1.0)
            dist.all_reduce(flag)
            if flag.item() == 0:
                break
            token = model(torch.randn(1)).logits.argmax()
            if finished:
                continue
            finished = token == 0
    """)


def test_two_models_trained_against_each_other():
    with_ddp("""
        critic = DDP(nn.Linear(2, 1))
        for step, x in enumerate(loader):
            with torch.no_grad():
                fake = model.module(x)
            critic(fake).sum().backward()
            critic.requires_grad_(False)
            critic.module(model(x)).sum().backward()
            critic.requires_grad_(True)
    """)


def test_settings_of_the_model_in_a_helper_called_before_and_after():
    with_accelerator("""
        def size(m):
            m = getattr(m, "module", m)
            return m.config.hidden_size
        class Runner:
            def __init__(self):
                self.model = model
                self.width = self.model.config.hidden_size
                self.model = accelerator.prepare(self.model)
            @property
            def bare(self):
                return accelerator.unwrap_model(self.model)
            def sample(self):
                wrapped, self.model = self.model, self.bare
                self.model.generate()
                self.model = wrapped
                return self.bare.config, size(self.model)
        Runner().sample()
    """)


def test_class_whose_methods_have_an_order():
    with_imports("""
        from accelerate import Accelerator
        class Runner:
            def __init__(self, model: nn.Module):
                self.accelerator, self.model = Accelerator(), model
            def prepare(self):
                self.model = self.accelerator.prepare(self.model)
            def resize(self):
                self.model.resize_token_embeddings(9)
            def fit(self):
                self.resize()
                self.prepare()
                self.save()
            def save(self):
                if self.accelerator.is_main_process:
                    self._write()
            def _write(self):
                torch.save({}, "a.pt")
    """)


def test_launcher_that_prepares_the_folder_before_it_spawns():
    with_imports("""
        def work(rank, size, folder):
            if size > 1:
                dist.init_process_group(rank=rank, world_size=size)
            log = open(os.path.join(folder, "log.jsonl"), "w") if rank == 0 else None
            if log is not None:
                log.write("x")
        if __name__ == "__main__":
            os.makedirs(args.out)
            Path(args.out, "options.json").write_text("{}")
            train, test = torch.utils.data.random_split(dataset, [9, 1])
            if args.gpus == 1:
                work(0, 1, args.out)
            else:
                torch.multiprocessing.spawn(work, (args.gpus, args.out), args.gpus)
            torch.save({}, "done.pt")
            Net().to("cuda:0")
    """)


def test_subcommand_that_never_starts_the_group():
    with_imports("""
        def train():
            dist.init_process_group()
            dist.barrier()
        def export():
            torch.save(Net().to("cuda:0").state_dict(), "export.pt")
        if args.command == "train":
            train()
        else:
            export()
    """)


def test_state_dict_that_only_feeds_the_inner_model_of_a_copy():
    with_ddp("""
        weights = {key[7:]: value for key, value in model.state_dict().items()}
        other = {key.replace("module.", ""): value for key, value in model.state_dict().items()}
        stripped = {}
        for key, value in model.state_dict().items():
            stripped[key[len("module.") :]] = value
        if rank == 0:
            torch.save([weights, other, stripped], "a.pt")
    """)
