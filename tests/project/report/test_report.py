import base64
import html
import io
import json
import os
import re
import subprocess
from dataclasses import replace

import pytest
import torch
from PIL import Image
from support.browser import QUIET, chromium

from ssl_toolbox.probe.estimate import Effect, Estimate, Interval
from ssl_toolbox.project.findings import Findings, LabelIssue, Prediction
from ssl_toolbox.project.report.page import report_page

ESTIMATE = Estimate(
    folds=5,
    held_out=50,
    accuracy=Interval(91.24, 85.0, 95.5),
    balanced_accuracy=Interval(88.0, 80.0, 93.0),
    agreement=Interval(84.0, 71.0, 92.0),
    baseline_accuracy=Interval(82.5, 75.0, 88.0),
    baseline_balanced_accuracy=Interval(79.0, 70.0, 86.0),
    unlabeled=Effect(Interval(4.0, 1.5, 6.5), "helped", True),
    cleaning=Effect(Interval(-2.0, -3.5, -0.5), "hurt", False),
    confusion=torch.tensor([[36, 4], [4, 6]]),
)
PLAIN = Findings("pets", {"backbone": "tiny"}, ["cat", "dog"], [40, 10], ESTIMATE, 0.08, [], [], [])
MARKUP = '"><img src=x onerror=alert(1)><script>alert(1)</script>{{7*7}}'


def page_of(findings, folder):
    (folder / "report.html").write_text(report_page(findings), encoding="utf-8")
    return (folder / "report.html").read_text(encoding="utf-8")


def words(page, section):
    markup = re.search(f'<section id="{section}">(.*?)</section>', page, re.DOTALL)[1]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", re.sub(r"</t[dh]>", " ", markup))).split())


@pytest.fixture
def untidy(tmp_path):
    """Every section, with the worst names in every place that takes one."""
    photo, names = str(tmp_path / "<b>'é\".png"), [MARKUP, "玫瑰 שושנה\u202e" + "W" * 500]
    Image.new("RGB", (900, 600), "red").save(photo)
    predictions = [Prediction(photo, "", 0.5, 0.9), Prediction(f"gone/{MARKUP}\udcff.jpg", names[1], 0.9, 0.1)]
    return replace(
        PLAIN,
        origin=MARKUP,
        recipe={MARKUP: names[1]},
        classes=names,
        issues=[LabelIssue(photo, *names, 0.97)],
        predictions=predictions,
        to_label=predictions,
        duplicates=[[(photo, names[0]), (photo, names[1])], [(photo, names[0]), (photo, None)]],
        leaks=[(photo, photo)],
        unreadable={MARKUP: names[1]},
        training_curve=[(10, 2.0), (20, float("nan")), (30, 1.0)],
        test={"top1": 90.0, MARKUP: 1.5, "history": []},
    )


def test_the_answer_comes_first(tmp_path):
    page = page_of(replace(PLAIN, test={"top1": 89.96, "balanced_accuracy": 87.0, "seconds": 4321}), tmp_path)
    answer = words(page, "answer")
    assert re.search('<section id="(.*?)"', page)[1] == "answer"
    assert answer.startswith("91.2%")
    assert "85.0 to 95.5%" in answer
    assert "give 82.5%" in answer
    assert "Unlabelled images Helped +4.0 points of balanced accuracy (95% interval +1.5 to +6.5)" in answer
    assert "Cleaning the labels Hurt, so left out −2.0" in answer
    assert answer.count("fell back") == 1
    assert "About 8.0%" in answer
    assert "seconds" not in answer
    assert "90.0% right Balanced accuracy 87.0%." in answer


def test_recall_is_by_given_label_and_the_weakest_class_leads(tmp_path):
    findings = replace(
        PLAIN,
        classes=["cat", "dog", "fox"],
        class_counts=[40, 10, 1],
        estimate=replace(ESTIMATE, confusion=torch.tensor([[30, 9, 1], [4, 6, 0], [0, 0, 0]])),
        issues=[LabelIssue("3", "dog", "cat", 0.9)],
        predictions=[Prediction("7", "cat", 0.9, 0.1), Prediction("8", "cat", 0.9, 0.1), Prediction("9", "", 0.5, 1.0)],
    )
    page = page_of(findings, tmp_path)
    assert "dog 60.0% of 10 10 1 0 cat 75.0% of 40 40 0 2 fox not scored 1 0 0" in words(page, "classes")
    assert words(page, "confusion").endswith("cat 30 9 1 dog 4 6 fox")
    assert "row 3" in words(page, "issues")
    assert "row 9" in words(page, "unlike")
    assert "<img" not in page
    assert "run fit again" in words(page, "next")
    assert "to_label.csv" not in words(page, "next")


def test_without_an_estimate_no_figure_is_claimed(tmp_path):
    page = page_of(replace(PLAIN, estimate=None, noise_rate=0.0), tmp_path)
    assert "not known" in words(page, "answer")
    assert "%" not in words(page, "answer")
    assert 'id="confusion"' not in page
    assert "dog 10 0 cat 40 0" in words(page, "classes")
    assert words(page, "files").endswith("Found no near-duplicates, no unreadable files.")


def test_untidy_files_are_shown(untidy, tmp_path):
    page = page_of(untidy, tmp_path)
    for heading in ("different labels: 1 group", "without a conflict: 1 group", "leaks: 1 test image", "d: 1 file"):
        assert heading in words(page, "files")
    assert "Image not available" in words(page, "to-label")
    assert MARKUP[:20] in words(page, "recipe")
    assert "<script" not in page
    assert "<img src=x" not in page
    assert "\u202e" not in page
    assert 'points="0.0,0.0 100.0,50.0"' in page
    thumbnail = Image.open(io.BytesIO(base64.b64decode(re.search(r'base64,([^"]*)"', page)[1])))
    assert thumbnail.width < 200
    assert thumbnail.width / thumbnail.height == pytest.approx(1.5, abs=0.02)


def test_a_long_group_still_shows_its_conflict(tmp_path):
    group = [("0", "dog"), *((str(row), "cat") for row in range(1, 50))][::-1]
    files = words(page_of(replace(PLAIN, duplicates=[group]), tmp_path), "files")
    assert "dog" in files
    assert "cat" in files
    assert "and 47 more" in files


def test_a_huge_collection_gives_a_small_page_that_says_what_it_left_out(tmp_path):
    classes, confusion = [f"c{number}" for number in range(1000)], 50 * torch.eye(1000).long()
    confusion[700, 900] = 77
    predictions = [Prediction("1", "c1", 0.9, 0.1), Prediction("2", "", 0.2, 0.9)] * 250_000
    findings = replace(
        PLAIN,
        classes=classes,
        class_counts=[50] * 1000,
        estimate=replace(ESTIMATE, confusion=confusion),
        issues=[LabelIssue("5", "c1", "c2", 0.9)] * 9000,
        predictions=predictions,
        to_label=predictions,
        duplicates=[[("1", "c1"), ("2", None)]] * 3000,
        leaks=[("1", "2")] * 4000,
        unreadable={f"{number}.jpg": "damaged" for number in range(5000)},
        training_curve=[(step, 1 / step) for step in range(1, 20_000)],
    )
    page = page_of(findings, tmp_path)
    assert len(page) < 100_000
    for total in ("1,000", "9,000", "500,000", "250,000", "3,000", "4,000", "5,000"):
        assert re.search(rf"Showing [\w ]+ of {total}\b", page)
    assert "all others c700 50 77 c900 50" in words(page, "confusion")


# The report allows no script, so a page around it does the measuring.
MEASURE = """<meta charset="utf-8"><iframe width="360" srcdoc="%s" onload="
const page = this.contentDocument, all = selector => [...page.querySelectorAll(selector)];
document.body.textContent = JSON.stringify({
  overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  images: all('img').map(image => image.naturalWidth),
  external: all('[src], [href]').map(each => each.getAttribute('src') || each.getAttribute('href'))
    .filter(address => !address.startsWith('data:') && !page.getElementById(address.slice(1))),
  scripts: all('script, [onerror]').length,
  heading: page.querySelector('h1').textContent,
  bars: all('svg rect').filter(bar => bar.getBoundingClientRect().height > 50).length,
})"></iframe>"""


def test_in_a_browser_it_fits_a_phone_and_names_stay_text(untidy, tmp_path):
    (tmp_path / "measure.html").write_text(MEASURE % html.escape(page_of(untidy, tmp_path)), encoding="utf-8")
    flags = ["--headless", *QUIET, f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom"]
    flags += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = [chromium(), *flags, (tmp_path / "measure.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, check=True, timeout=120, encoding="utf-8").stdout
    seen = json.loads(html.unescape(re.search("<body>(.*)</body>", dom, re.DOTALL)[1]))
    images = seen.pop("images")
    assert len(images) == 9
    assert all(images)
    assert seen == {"overflow": 0, "external": [], "scripts": 0, "heading": MARKUP, "bars": 4}
