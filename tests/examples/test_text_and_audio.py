"""The text and audio examples, on a tiny encoder and on tones."""

import ast
import importlib
import wave

import numpy as np
import pytest
import torch
from support.paths import EXAMPLES

import ssl_toolbox
from ssl_toolbox import DataError, load_config, train

SHORT = "seed 1|log progress False|log tensorboard False|train total_steps 30|data batch_size 8|data mu 1"
WORDS = ["card", "lost", "stolen", "rate", "euro", "fee", "my", "the"]


def write_tone(file, hertz, seconds, rate=8000):
    with wave.open(str(file), "wb") as sound:
        sound.setparams((1, 2, rate, 0, "NONE", ""))
        times = np.arange(seconds * rate) / rate
        sound.writeframes((9000 * times / seconds * np.sin(2 * np.pi * hertz * times)).astype("<i2").tobytes())


@pytest.fixture
def recordings():
    load_config(EXAMPLES / "audio/config.py")
    return importlib.import_module("recordings")


def test_text_is_learnt_from_a_file_with_unlabelled_rows(tmp_path):
    from transformers import BertConfig, BertModel, BertTokenizer

    torch.manual_seed(0)
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    (tmp_path / "vocab.txt").write_text("\n".join(vocabulary))
    BertTokenizer.from_pretrained(tmp_path).save_pretrained(tmp_path)
    sizes = dict(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16)
    BertModel(BertConfig(vocab_size=len(vocabulary), **sizes)).save_pretrained(tmp_path)
    rows = ["my card lost,card", '"the card, stolen",card', "the euro rate,rate", "euro fee rate,rate"]
    (tmp_path / "train.csv").write_text("\n".join(["text,category", *rows, "card stolen,"]), "utf-8-sig")
    (tmp_path / "test.csv").write_text("text,category\nMy card LOST,card\neuro fee rate,rate\n")
    cfg = load_config(
        EXAMPLES / "text/config.py", f"{SHORT}|model width 16|data num_labeled None|train total_steps 150"
    )
    cfg["data"].update({name: str(tmp_path / f"{name}.csv") for name in ("train", "test")})
    cfg["data"].update(encoder=str(tmp_path), cache=str(tmp_path / "cache"))
    assert train(cfg, tmp_path / "run").metrics["top1"] == 100
    assert "4 labeled, 5 unlabeled" in (tmp_path / "run/train.log").read_text()


def test_audio_is_learnt_and_tested_on_the_first_takes(tmp_path):
    for digit in range(10):
        for take in (4, 5, 10):
            write_tone(tmp_path / f"{digit}_someone_{take}.wav", 200 * 1.38**digit, 0.1 + take / 50)
    overrides = f"{SHORT}|data root '{tmp_path}'|data num_labeled 20|train total_steps 80|train trainer Classifier"
    assert train(EXAMPLES / "audio/config.py", tmp_path / "run", overrides=overrides).metrics["top1"] >= 90
    assert "20 labeled, 20 unlabeled, 10 test" in (tmp_path / "run/train.log").read_text()


def test_a_tone_is_loudest_in_its_mel_band(recordings, tmp_path):
    write_tone(tmp_path / "tone.wav", 1000, 0.2)
    assert recordings.log_mel(tmp_path / "tone.wav").mean(1).argmax() == 14  # 1,000 of 2,146 mel is 15.4 of 33 edges
    write_tone(tmp_path / "tone.wav", 1000, 0.2, rate=16000)
    with pytest.raises(DataError, match="8000 Hz"):
        recordings.log_mel(tmp_path / "tone.wav")


def test_padding_changes_no_recordings_answer(recordings):
    model, short = recordings.FrameConvolutions(10), torch.rand(32, 5)
    alone, padded = (model(recordings.collate(batch)).logits[0] for batch in ([short], [short, torch.rand(32, 20)]))
    torch.testing.assert_close(alone, padded)


@pytest.mark.parametrize("file", ["text/sentences.py", "audio/recordings.py"])
def test_only_public_names_are_used(file):
    imports = [node for node in ast.walk(ast.parse((EXAMPLES / file).read_text())) if isinstance(node, ast.ImportFrom)]
    (ours,) = (node for node in imports if node.module.startswith("ssl_toolbox"))
    assert ours.module == "ssl_toolbox"
    assert {alias.name for alias in ours.names} <= set(ssl_toolbox.__all__)
