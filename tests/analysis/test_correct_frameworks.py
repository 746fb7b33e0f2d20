"""Correct code for FSDP, DeepSpeed, Lightning, Trainer and diffusers."""

import pytest

from tests.rules.checking import check
from tests.rules.openings import with_accelerator, with_fsdp, with_imports, with_transformers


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
