"""Reports the precision of an optional second model."""

import argparse

from accelerate import Accelerator
from transformers import AutoModel

parser = argparse.ArgumentParser()
parser.add_argument("--deepspeed", action="store_true")
parser.add_argument("--teacher", action="store_true")
args = parser.parse_args()

accelerator = Accelerator()
teacher_model = AutoModel.from_pretrained("teacher") if args.teacher else None
if args.teacher and not args.deepspeed:
    teacher_model = accelerator.prepare(teacher_model)
if teacher_model:
    print("precision:", teacher_model.dtype)  # expect: wrapped-attribute
accelerator.end_training()
