"""Correct idioms that invite a false alarm."""

from tests.rules.openings import with_accelerator, with_ddp, with_fsdp, with_group, with_imports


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
