"""Every shipped config builds and takes a step, on small data in its real format."""

import pytest
import timm
import torch
from support import formats
from support.harness import tiny

from ssl_toolbox import TRAINERS, load_config, train
from ssl_toolbox.core.config.files import shipped_configs
from ssl_toolbox.engine.experiment import Experiment
from ssl_toolbox.engine.learner import Learner

WRITERS = {
    "CIFAR10": formats.write_cifar10,
    "CIFAR100": formats.write_cifar100,
    "STL10": formats.write_stl10,
    "FashionMNIST": lambda root: formats.write_mnist(root, folder="FashionMNIST/raw"),
}


def shrink(cfg, root):
    data = cfg["data"]
    if data["type"] in WRITERS:
        labels = WRITERS[data["type"]](root)["train"][1]
        data.update(root=str(root), download=False, global_batch_size=None, batch_size=4, mu=1, val_size=None)
        data["num_labeled"] = data.get("num_labeled") and len(set(labels))
        if data.get("unknown_classes"):
            data.update(unknown_classes=[0], num_labeled=None)
        if data.get("long_tail"):
            data["long_tail"] = dict(labeled=1, unlabeled=1, ratio=1)
        if data.get("noise"):  # which may leave a class of these few images without a label
            data["num_labeled"] = None
        if (data.get("noise") or {}).get("type") == "file":
            torch.save({data["noise"]["key"]: labels[::-1].copy()}, root / "labels.pt")
            data["noise"]["path"] = str(root / "labels.pt")
    elif data["type"] in ("Clothing1M", "WebVision"):
        (formats.write_clothing1m if data["type"] == "Clothing1M" else formats.write_webvision)(root)
        data.update(root=str(root), global_batch_size=4, num_workers=0, image_size=75)
        cfg["model"].update(pretrained=False)
    elif data["type"] == "MedMNIST":
        formats.write_medmnist(root / "set.npz")
        data.update(file=str(root / "set.npz"), num_labeled=3)
    elif data["type"] == "ImageList":
        formats.write_class_folders(root, ["0", "1"], per_class=3)
        files = [file.relative_to(root) for file in sorted(root.glob("*/*"))]
        for number, key in enumerate(("train", "unlabeled", "test")):
            lines = [f"{file} {-1 if key == 'unlabeled' else file.parent}\n" for file in files[number::3]]
            (root / f"{key}.txt").write_text("".join(lines))
            data[key] = str(root / f"{key}.txt")
        data.update(root=str(root), global_batch_size=1, num_workers=0)
    elif data.get("test_size"):
        formats.write_class_folders(root, ["a", "b"], per_class=5)
        data.update(root=str(root), num_labeled=2, test=None)
    elif data["type"] == "ImageFolder":
        for key, name in (("root", "seen"), ("test", "new")):
            folders = [f"{name}{n // 8}{'/' if data.get('nested') else '-'}{n % 8}" for n in range(40)]
            formats.write_class_folders(root / key, folders, per_class=4)
            data[key] = str(root / key)
    elif data["type"] == "TxtDatasetSSL":
        formats.write_class_folders(root, ["0", "1"], per_class=2)
        (root / "list.txt").write_text("".join(f"{file} {file.parent.name}\n" for file in sorted(root.glob("*/*"))))
        data.update(dict.fromkeys(["l_anno_file", "u_anno_file", "v_anno_file"], str(root / "list.txt")))
        data.update(global_batch_size=None, batch_size=1, mu=2, num_workers=0)
        cfg["model"]["width"] = 0.125
    elif data["type"] == "RecordIO":
        formats.write_recordio(root, classes=4, side=32)
        data.update(root=str(root), global_batch_size=None, batch_size=2, num_workers=0)
        sets, pairs = cfg["evaluation"]["test"], formats.write_verification_bin(root / "lfw.bin", side=32)
        named = isinstance(sets, dict) and {name: sets[name] | dict(pairs=pairs, root=None) for name in sets}
        cfg["evaluation"]["test"] = named or [pairs]
        if "rate" in cfg["model"]["head"]:  # a tenth of four classes leaves no rival
            cfg["model"]["head"]["rate"] = 0.75
    if cfg["model"]["type"] == "pretrained":
        cfg["model"]["fetch_weights"] = False
    if cfg["model"].get("name", "").startswith("vit_"):
        cfg["model"].update(pretrained=False, options=cfg["model"]["options"] | dict(depth=1))
        cfg["pretrained"] = None
    if cfg["train"]["trainer"]["type"] == "KD":
        teacher = {**tiny(train=dict(trainer="Classifier", total_steps=1)), "data": data}
        cfg["train"]["trainer"]["teacher"] = str(train(teacher, root / "teacher").checkpoint)
    if cfg["model"].get("widen_factor", 0) > 2:
        data["batch_size"] = 1
    return cfg


@pytest.mark.parametrize("name", [name for name in shipped_configs() if not name.startswith("_")])
def test_a_shipped_config_takes_a_step(name, tmp_path):
    learner = Learner(Experiment(shrink(load_config(name, "seed 1"), tmp_path), torch.device("cpu")))
    learner.update()
    learner.experiment.close()
    assert 0 < learner.monitor.summarize(1).means["grad_norm"] < float("inf")


def test_usbs_weights_load_into_its_recipe_and_each_block_gets_its_rate(tmp_path):
    cfg = shrink(load_config("usb/cifar100", "seed 1"), tmp_path)
    cfg["model"]["options"]["depth"] = 2
    published = timm.create_model("vit_small_patch16_224", img_size=32, patch_size=2, depth=2).state_dict()
    torch.save({"model": {f"module.{name}": values for name, values in published.items()}}, tmp_path / "usb.pth")
    learner = Learner(Experiment(cfg | {"pretrained": str(tmp_path / "usb.pth")}, torch.device("cpu")))
    model = learner.experiment.model
    assert all(torch.equal(values, published[name]) for name, values in model.trunk.state_dict().items())
    rates = {weight: group["initial_lr"] for group in learner.optimizer.param_groups for weight in group["params"]}
    weights = model.head.weight, model.trunk.norm.weight, model.trunk.blocks[0].norm1.weight, model.trunk.pos_embed
    assert [rates[each] for each in weights] == [5e-4, 2.5e-4, 1.25e-4, 6.25e-5]


def test_every_trainer_has_a_recipe():
    named = {load_config(name)["train"]["trainer"]["type"] for name in shipped_configs() if not name.startswith("_")}
    assert named == {name for name, one in TRAINERS.entries().items() if one.__module__.startswith("ssl_toolbox.")}
