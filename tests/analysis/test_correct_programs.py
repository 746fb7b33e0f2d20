"""Correct code in the styles of well-kept training projects, where many things meet that each invite a false alarm."""

from tests.rules.checking import check
from tests.rules.openings import with_accelerator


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
