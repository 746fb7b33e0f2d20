"""Housekeeping for snapshots."""

import os
import shutil


def drop_oldest(folder, limit):
    names = sorted(os.listdir(folder))
    if limit is not None and len(names) > limit:
        shutil.rmtree(os.path.join(folder, names[0]))  # expect: write-on-every-rank
