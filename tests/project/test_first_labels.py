"""`fit` on images that have no label yet."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from support.fitting import COLOURS, fill, photo, table

import ssl_toolbox
from ssl_toolbox import DataError, UserError, fit
from ssl_toolbox.models.encoders.class_names import NameReader
from ssl_toolbox.probe.zero_shot import weight_of_names

NAMES = list(COLOURS)


def truth_of(path):
    return NAMES[int(Path(path).name[0])]


@pytest.fixture
def unsorted(home, tmp_path):
    return shutil.copytree(home / "photos/unlabeled", tmp_path / "unsorted")


def test_unsorted_images_get_a_diverse_batch_and_then_a_model(unsorted, home, options, tmp_path):
    out = tmp_path / "out"
    first = fit(unsorted, out, test=home / "test", **options)
    batch = table(out / "to_label.csv")
    assert {truth_of(row["path"]) for row in batch[:3]} == set(NAMES)
    assert {row["suggested_label"] for row in batch} == {""}
    assert "Ready for the first labels" in (out / "report.html").read_text()
    with pytest.raises(UserError, match="no model yet"):
        first.predict(photo("NA", 0))
    fill(out / "to_label.csv", {Path(row["path"]).name: truth_of(row["path"]) for row in batch[:3]})
    assert fit(unsorted, out, test=home / "test", corrections=out / "to_label.csv", **options).metrics["top1"] == 100


def test_classes_come_from_the_flag_and_from_empty_folders_and_are_kept(unsorted, options, tmp_path, warnings_logged):
    (unsorted / "NA").mkdir()
    assert fit(unsorted, tmp_path / "out", classes=["007", "mauve"], **options).findings.classes == [
        "007",
        "NA",
        "mauve",
    ]
    (unsorted / "2-0.png").rename(unsorted / "NA/2-0.png")
    result = fit(unsorted, tmp_path / "out", corrections={unsorted / "0-0.png": "007"}, **options)
    assert (result.metrics["class_counts"], result.metrics["unlabeled"]) == ({"007": 1, "NA": 1, "mauve": 0}, 28)
    assert "No image is labelled 'mauve' yet" in result.findings.notices[-1]
    assert "new class" not in warnings_logged()


def test_an_empty_folder_and_a_class_called_drop_are_refused(unsorted, options, tmp_path):
    (tmp_path / "empty").mkdir()
    with pytest.raises(DataError, match="holds no images"):
        fit(tmp_path / "empty", tmp_path / "out", **options)
    with pytest.raises(DataError, match="cannot be called 'Drop'"):
        fit(unsorted, tmp_path / "out", classes=["Drop"], **options)


def test_names_suggest_but_are_no_answers_and_yield_to_those(unsorted, options, tmp_path, monkeypatch):
    class AlwaysTheFirst:
        def probabilities(self, features, names):
            return torch.eye(len(names))[0].repeat(len(features), 1)

    monkeypatch.setattr(NameReader, "of", lambda *_: AlwaysTheFirst())
    out = tmp_path / "out"
    first = fit(unsorted, out, classes=NAMES, **options)
    assert {(row["suggested_label"], row["label"], row["note"]) for row in table(out / "to_label.csv")} == {
        ("007", "", "model-labelled from the names")
    }
    assert {row["source"] for row in table(out / "labels.csv")} == {"predicted"}
    assert sum(first.findings.class_counts) == 0
    answered = first.correct({path: truth_of(path) for path in unsorted.glob("?-[0-4].png")})
    assert all(each.label == truth_of(each.path) for each in answered.findings.to_label if each.label)


def test_the_names_weight_follows_which_source_explains_the_answers():
    right, wrong = torch.ones(36), torch.zeros(36)
    assert weight_of_names(right, wrong) == pytest.approx(39 / 40, abs=0.01)
    assert weight_of_names(wrong, right) == pytest.approx(3 / 40, abs=0.01)


@pytest.mark.parametrize("family", ["CLIP", "Siglip"])
def test_name_probabilities_are_the_libraries_own(tmp_path, family):
    import tokenizers
    import transformers

    from ssl_toolbox.models.encoders.loading import load_encoder

    words = ["[PAD]", "a", "photo", "of", "cat", "big", "dog", "."]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: n for n, word in enumerate(words)}, "[PAD]"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="[PAD]")
    tower = dict(hidden_size=16, intermediate_size=16, num_hidden_layers=1, num_attention_heads=2)
    text = dict(tower, vocab_size=8, max_position_embeddings=8, eos_token_id=7, bos_token_id=0, pad_token_id=0)
    config = getattr(transformers, f"{family}Config")(
        text_config=text, vision_config=dict(tower, image_size=16, patch_size=8)
    )
    model = getattr(transformers, f"{family}Model")(config).eval()
    model.logit_scale.data.fill_(3)
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(dict(size=16)))

    encoder, images = load_encoder(tmp_path), torch.randn(4, 3, 16, 16)
    tokens = tokenizer(
        ["a photo of cat.", "a photo of big dog."], padding="max_length", max_length=8, return_tensors="pt"
    )
    expected = model(input_ids=tokens["input_ids"], pixel_values=images).logits_per_image.softmax(1)
    found = NameReader.of(str(tmp_path), encoder).probabilities(encoder(images), ["cat", "big_dog"])
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=0)


def test_a_recipe_without_labels_says_so(unsorted, options, tmp_path):
    fit(unsorted, tmp_path / "out", **options)
    with pytest.raises(DataError, match="no labelled training sample"):
        ssl_toolbox.train(tmp_path / "out/recipe.py", tmp_path / "again")
