"""A message offers only what the command has: its flags, or the keys of its config."""

import pytest
from PIL import Image

from ssl_toolbox.cli import main


@pytest.mark.parametrize(
    ("command", "remedy"),
    [
        (["fit", "list.csv", "--out", "run"], "Or name the right one in --label-column. Columns of 0 and 1"),
        (["audit", "list.csv"], "need --multi-label."),
        (["train", "--cfg", "cfg.py", "--out", "run"], "Or name the right one in data.label_column."),
        (["pack", "list.csv", "--out", "packed"], "could be in any of breed, colour. Remove the others.\n"),
    ],
)
def test_a_readers_remedy_is_spelt_for_the_command(command, remedy, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Image.new("L", (2, 2)).save("a.png")
    (tmp_path / "list.csv").write_text("path,breed,colour\na.png,pug,tan\n")
    (tmp_path / "cfg.py").write_text('data = dict(type="ImageList", train="list.csv")')
    assert main(command) == 2
    assert remedy in capsys.readouterr().err
