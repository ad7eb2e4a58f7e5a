from ssl_toolbox.core.errors import counted


def test_a_count_agrees_with_its_noun():
    assert [counted(number, "image") for number in (0, 1, 1200)] == ["0 images", "1 image", "1,200 images"]
    assert [counted(number, "person", "people") for number in (1, 2)] == ["1 person", "2 people"]
