"""A data set of token sequences, whose class is their commonest token, and a model for it."""

import torch
import torch.nn.functional as F

from ssl_toolbox import DATASETS, HEADS, MODELS, TRANSFORMS, Network, Samples, Source

PADDING = 9


def pad_on_the_left(texts):
    """Zeros at the end would be a real token here, in the place that the model reads last."""
    longest = max(map(len, texts))
    return {"ids": torch.tensor([[PADDING] * (longest - len(text)) + list(map(int, text)) for text in texts])}


@DATASETS.register_module()
def Sequences(as_text: bool = False):
    generator, labels = torch.Generator().manual_seed(0), torch.arange(120) % 3
    lengths = torch.randint(4, 30, (120,), generator=generator).tolist()
    noise = [torch.randint(PADDING, (length,), generator=generator) for length in lengths]
    ids = [each.where(torch.arange(len(each)) % 3 == 0, label) for each, label in zip(noise, labels, strict=True)]
    texts = ["".join(map(str, each.tolist())) for each in ids]
    samples = Samples(texts if as_text else [{"ids": each, "mask": torch.ones(len(each))} for each in ids], labels)
    views = dict(labeled_pipelines=[[]], unlabeled_pipelines=[[], ["Shorten"], ["Shorten"]])
    train, test = samples.subset(torch.arange(90)), samples.subset(torch.arange(90, 120))
    return Source(train, list("abc"), test=test, pipelines=views, collate=pad_on_the_left if as_text else None)


@TRANSFORMS.register_module()
class Shorten:
    def __call__(self, item):
        start = int(torch.randint(3, ()))
        return item[start:] if isinstance(item, str) else {name: values[start:] for name, values in item.items()}


@MODELS.register_module()
class Bag(Network):
    def __init__(self, num_classes):
        super().__init__()
        self.tokens, self.projection = torch.nn.Embedding(PADDING + 1, 8), torch.nn.Linear(8, 4)
        self.head = HEADS.build("Linear", in_features=8, num_classes=num_classes)

    def embed(self, inputs):
        mask = inputs.get("mask", inputs["ids"] != PADDING)[..., None]
        return (self.tokens(inputs["ids"]) * mask).sum(1) / mask.sum(1)

    def project(self, features):
        return F.normalize(self.projection(features))
