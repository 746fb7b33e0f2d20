"""Tag sequences that are padded per batch and gather the predicted tags."""

import torch
from accelerate import Accelerator
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader


def collate(rows):
    return pad_sequence(rows, batch_first=True, padding_value=0)


def main(accelerator):
    torch.manual_seed(0)
    sentences = [torch.randint(1, 40, (3 + i,)) for i in range(8)]
    loader = DataLoader(sentences, batch_size=2, collate_fn=collate)
    tagger = torch.nn.Embedding(40, 5)
    tagger, loader = accelerator.prepare(tagger, loader)
    tagger.eval()

    results = []
    for input_ids in loader:
        with torch.no_grad():
            tags = tagger(input_ids).argmax(dim=-1)
        tags = accelerator.gather_for_metrics(tags)  # expect: collective-shape-mismatch
        results.extend(tags.tolist())

    accelerator.print(f"tagged {len(results)} sentences")


if __name__ == "__main__":
    accelerator = Accelerator()
    main(accelerator)
    accelerator.end_training()
