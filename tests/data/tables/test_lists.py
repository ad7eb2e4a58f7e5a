import csv
import io
import unicodedata
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

from ssl_toolbox.core.errors import ConfigError, DataError
from ssl_toolbox.data.tables.label_lists import read_list
from ssl_toolbox.data.tables.reading import read_table

CLEAN = [
    ("img/a.jpg", "cat"),
    ("img/b c.JPG", "NA"),
    ("img/café.png", "crème brûlée"),
    ("img/d.jpg", None),
    ("img/e.jpg", "cat"),
]
ODD_NAMES = ["img/x, y.jpg", "img/x;y.png", "img/it's.png", "img/#1.jpg", "img/v1.jpg copy.jpg"]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The images and the list are in set/, and the working directory is another one."""
    (tmp_path / "set/img").mkdir(parents=True)
    (tmp_path / "elsewhere").mkdir()
    for name in [*dict(CLEAN), *ODD_NAMES, "img/bare", "img/bare too"]:
        (tmp_path / "set" / name).touch()
    monkeypatch.chdir(tmp_path / "elsewhere")
    return tmp_path / "set"


def records(folder, content, **options):
    (folder / "list.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_list(folder / "list.csv", **{"classes": ["NA"]} | options)


def read(folder, content, **options):
    return [(each.path.relative_to(folder).as_posix(), each.label) for each in records(folder, content, **options)]


def lines(form):
    return "".join(form.format(path=path, label=label or "", n=n) + "\n" for n, (path, label) in enumerate(CLEAN))


BODY = lines("{path},{label}")
CSV = "path,label\n" + BODY
FORMS = {
    "comma": CSV,
    "semicolon": CSV.replace(",", ";"),
    "tab": CSV.replace(",", "\t"),
    "bar": CSV.replace(",", " | "),
    "spaces": CSV.replace(",", " "),
    "aligned": lines("  {path:20}{label}  "),
    "tabs and spaces": BODY.replace(",", "\t", 3).replace(",", " "),
    "padded cells": CSV.replace(",", " , "),
    "quoted": '"path","label"\n' + lines('"{path}", "{label}"'),
    "quoted with spaces": lines('"{path}" "{label}"'),
    "excel text": lines('{path},="{label}"'),
    **{f"no header, {each!r}": BODY.replace(",", each) for each in ",;\t "},
    **{each: CSV.encode(each) for each in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")},
    **{f"line end {each!r}": CSV.replace("\n", each) for each in ("\r\n", "\r", "\r\r\n")},
    "end of a DOS file": CSV + "\x1a",
    "no last line end": CSV.rstrip(),
    "title": "Pets; spring 2024\n\n" + CSV,
    "title padded by a spreadsheet": "Image labels,\n,\n" + CSV,
    "title without header": "Labels,\n" + BODY,
    "title above spaces": "The label of each image in our set\n5\n" + lines("{path} {label}"),
    "title with a stray quote": '"Pets, 5 inch\n' + CSV,
    "separator hint": "sep=;\n" + CSV.replace(",", ";"),
    "comments": "# path,label\n" + BODY.replace("img/d", "# img/old.jpg,dog\nimg/d"),
    "markdown fence": f"```csv\n{CSV}```\n",
    "terminal colours": lines("\x1b[35m{path}\x1b[0m {label}"),
    "other headings": "File Name,Class\n" + BODY,
    "foreign headings": "Bild,Tierart\n" + BODY,
    "reordered": "label,path\n" + lines("{label},{path}"),
    "reordered without header": lines("{label};{path}"),
    "extra columns": "id,note,Label,image,width\n" + lines('7{n},"a, b\nand c",{label},{path},64'),
    "pandas index": ",file,species\n" + lines("{n},{path},{label}"),
    "index without header": lines("{n},{path},{label}"),
    "trailing separators": CSV.replace("\n", ",,\n"),
    "short row": CSV.replace("d.jpg,", "d.jpg"),
    "blank rows": "\n" + CSV.replace("\n", "\n\n,\n  \n"),
    "backslashes": CSV.replace("img/", ".\\img\\"),
    "windows ignores case": CSV.replace("img/a.jpg", "IMG/A.JPG"),
    "decomposed accents": unicodedata.normalize("NFD", CSV),
    "label case": CSV.replace("e.jpg,cat", "e.jpg,CAT"),
    "label spaces": CSV.replace("crème ", "crème \xa0").replace("a.jpg,cat", 'a.jpg," cat "'),
    "duplicate rows": CSV + "./img/a.jpg,Cat\nimg/e.jpg,\n",
    "two files joined": CSV.encode("utf-8-sig") * 2,
    "clutter": CSV + "img/._a.jpg,cat\n__MACOSX/img/a.jpg,x\nimg/.DS_Store,img\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_clean_result(folder, form):
    assert read(folder, FORMS[form]) == CLEAN


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("img/a.jpg\nimg/b c.JPG\n", [("img/a.jpg", None), ("img/b c.JPG", None)]),
        ("path\nimg/x, y.jpg\nimg/a.jpg\n", [("img/x, y.jpg", None), ("img/a.jpg", None)]),
        ("img/b c.JPG\nimg/a.jpg\t3\n", [("img/b c.JPG", None), ("img/a.jpg", "3")]),
        ("img/x, y.jpg 0\nimg/v1.jpg copy.jpg 1\n", [("img/x, y.jpg", "0"), ("img/v1.jpg copy.jpg", "1")]),
        ("img/a.jpg;tabby, cat\nimg/d.jpg;1,5\n", [("img/a.jpg", "tabby, cat"), ("img/d.jpg", "1,5")]),
        ("img/bare too 0\nimg/bare 1\n", [("img/bare too", "0"), ("img/bare", "1")]),
        ('id,label,note\nimg/a,cat,"two\nlines"\n', [("img/a.jpg", "cat")]),
        ("id_code,diagnosis\na,0\nd,1\n", [("img/a.jpg", "0"), ("img/d.jpg", "1")]),
        ("img/bare,0\nimg/a.jpg,1\n", [("img/bare", "0"), ("img/a.jpg", "1")]),
        ("3 img/b c.JPG\nimg/a.jpg\n", [("img/b c.JPG", "3"), ("img/a.jpg", None)]),
        ("id image label\n9 img/b c.JPG cat\n", [("img/b c.JPG", "cat")]),
    ],
)
def test_spaces_and_punctuation_in_paths(folder, content, expected):
    assert read(folder, content) == expected


def labelled(*labels):
    return "".join(f"{path},{label}\n" for path, label in zip([*dict(CLEAN)], labels, strict=False))


def test_labels_stay_text(folder):
    labels = ["NA", "007", "7", "1.0", "None"]
    assert [label for _, label in read(folder, labelled(*labels), exact_labels=True)] == labels


@pytest.mark.parametrize(
    ("written", "exact", "expected"),
    [
        (["Gold fish", "goldfish", "goldfish"], False, ["goldfish"] * 3),
        (["a", "A", "Cat", "cat"], True, ["a", "A", "Cat", "cat"]),
        (["0", "1", "-1"], False, ["0", "1", None]),
        (["0", "1", "-1"], True, ["0", "1", "-1"]),
        (["1", "-1"], False, ["1", "-1"]),
        (["1.0", "1.0", "1", "2.0", "-1.0"], False, ["1", "1", "1", "2.0", None]),
        (["cat", "Unlabeled", "no_label", "none"], False, ["cat", None, None, "none"]),
    ],
)
def test_spellings_are_merged_unless_labels_are_exact(folder, written, exact, expected):
    assert [label for _, label in read(folder, labelled(*written), exact_labels=exact)] == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CSV + "img/gone.jpg,cat\nimg/too.jpg,cat\n", r"line 7: there is no file 'img/gone.jpg'.*missing: line 8"),
        ("img/a.jgp,cat\n" + BODY, "line 1: there is no file 'img/a.jgp'"),
        ("img/a.jgp cat\nimg/d.jpg cat\n", "line 1: there is no file 'img/a.jgp'"),
        (CSV + ",dog\n", "line 7: the path is empty"),
        (CSV.replace("NA", "dog,small"), "line 3: more values than the header"),
        (BODY.replace("NA", "dog,small"), "line 2: cannot tell the label"),
        ("img/a.jpg 3 17\nimg/d.jpg 4 20\n", "line 1: cannot tell the label"),
        ("path label group\nimg/a.jpg g1\n", "line 2: 2 values for 3 columns"),
        ("path,breed,colour\nimg/a.jpg,pug,tan\n", "line 1: the labels could be in any of breed, colour"),
        ("path,patient_id\nimg/a.jpg,P1\n", "'patient_id' may hold the labels or the groups"),
        ("path,label,Label\nimg/a.jpg,pug,tan\n", "line 1: 2 columns are called 'label'"),
        ("img/a.jpg,img/d.jpg,1\n", "line 1: columns 1 and 2 both name images"),
        (CSV.replace("NA", '"NA'), "line 3: a quotation mark is never closed"),
        (labelled("a", "a", "A"), "line 3: 'A' and 'a' may be one class or two"),
        (labelled("007", "7"), "line 1: '007' and '7' may be one class or two"),
        *(
            (labelled("a", gap), "line 2: .* leave the cell empty.* `classes`")
            for gap in ("NULL", "None", "nan", "#N/A")
        ),
        (labelled("0.1", "2.5", "1e-3", "4", "3.25"), "line 1: the labels look continuous"),
        (CSV.replace("NA", "N\0A"), "line 3: a control code"),
        (b"PK\x03\x04...", "is in an unknown format"),
        ('<?xml version="1.0"?>\n<image name="img/a.jpg" />\n', "is in an unknown format"),
        ("id,breed\nz,pug\n", r"line 2: there is no file 'z'.*`root`"),
        ("one 1\ntwo 2\n", "line 1: neither 'one 1' nor a later line names an image"),
        ("path,label\n", "lists no images"),
        ("", "lists no images"),
    ],
)
def test_what_cannot_be_settled_names_the_line(folder, content, message):
    with pytest.raises(DataError, match=r"list\.csv[,:]? " + message):
        read(folder, content)


def test_another_encoding_must_be_named(folder):
    content = "path,label\nimg/a.jpg,роза\n".encode("cp1251")
    assert read(folder, content, encoding="cp1251") == [("img/a.jpg", "роза")]
    assert read(folder, content.decode("cp1251").encode("utf-8-sig"), encoding="cp1251") == [("img/a.jpg", "роза")]
    with pytest.raises(DataError, match=r"line 2: this is not utf-8.*`encoding`"):
        read(folder, content)
    with pytest.raises(ConfigError, match="'russian' is not a text encoding"):
        read(folder, content, encoding="russian")


def test_the_label_column_can_be_named(folder):
    content = "path,Breed,colour\nimg/a.jpg,pug,tan\n"
    assert read(folder, content, label_column="breed") == [("img/a.jpg", "pug")]
    with pytest.raises(DataError, match="Did you mean 'colour'"):
        read(folder, content, label_column="color")


def test_groups_and_lines(folder):
    found = records(folder, 'Pets\n\ngroup,path,label,note\nlitter 1,img/a.jpg,cat,"two\nlines"\n\n,img/d.jpg,dog\n')
    assert [(each.group, each.line) for each in found] == [("litter 1", 4), (None, 7)]


def test_paths_start_at_the_list_or_the_working_directory_but_not_both(folder):
    Path("img").mkdir()
    Path("img/here.jpg").touch()
    Path("img/a.jpg").touch()
    Path("img/d.jpg").symlink_to(folder / "img/d.jpg")
    found = records(folder, f"img/here.jpg 0\nimg/d.jpg 1\n{folder}/img/a.jpg 1\n")
    assert [each.path for each in found] == [Path("img/here.jpg"), folder / "img/d.jpg", folder / "img/a.jpg"]
    with pytest.raises(DataError, match=r"line 2: 'img/a.jpg' could be .*set/img/a.jpg or .*elsewhere/img/a.jpg"):
        records(folder, "img/e.jpg 0\nimg/a.jpg 1\n")
    assert records(folder, "img/a.jpg 1\n", root=".")[0].path == Path("img/a.jpg")


def test_a_review_file_keeps_its_columns(folder):
    (folder / "issues.csv").write_text("path;Given Label;suggested_label;score;label\ngone.jpg;007;NA;0,93;\n")
    table = read_table(folder / "issues.csv")
    cells = {"path": "gone.jpg", "given_label": "007", "suggested_label": "NA", "score": "0,93", "label": ""}
    assert (table.columns, [(row.line, row.cells) for row in table.rows]) == (list(cells), [(2, cells)])


SEEDED = settings(max_examples=150, deadline=None, database=None, suppress_health_check=list(HealthCheck))
LABELS = ["cat", "NA", "007", "1.0", "sea lion", "a,b", "x;y", 'the "one"', "thé", "label", "#1", "-", None]


@seed(0)
@SEEDED
@given(
    rows=st.dictionaries(st.sampled_from([*dict(CLEAN), *ODD_NAMES]), st.sampled_from(LABELS), min_size=1),
    columns=st.permutations(["path", "label", "note"]),
    header=st.booleans(),
    title=st.sampled_from(["", "Our pets\n\n"]),
    separator=st.sampled_from(",;\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    line_end=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_what_a_csv_writer_wrote_is_read_back(
    folder, rows, columns, header, title, separator, quoting, line_end, encoding
):
    text = io.StringIO()
    columns = columns if header else [name for name in columns if name != "note"]
    writer = csv.DictWriter(
        text, columns, extrasaction="ignore", delimiter=separator, quoting=quoting, lineterminator=line_end
    )
    if header:
        writer.writeheader()
    writer.writerows({"path": path, "label": label, "note": "seen; twice, ok"} for path, label in rows.items())
    assert read(folder, (title + text.getvalue()).encode(encoding), encoding=encoding, exact_labels=True) == list(
        rows.items()
    )


@seed(0)
@SEEDED
@given(st.lists(st.sampled_from(["img/a.jpg", "img/bare", "path", "label", "x", "1", *' ,;\t"#\n\n\\~'])))
def test_any_text_gives_real_files_or_a_message(folder, pieces):
    try:
        outcome = all(each.path.is_file() for each in records(folder, "".join(pieces)))
    except DataError as error:
        outcome = "list.csv" in str(error)
    assert outcome
