"""What the texts in a column of labels mean. Where they may as well be no classes, they are refused."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence

from ssl_toolbox.core.errors import DataError, first_few
from ssl_toolbox.data.tables.label_sets import as_list
from ssl_toolbox.data.tables.rows import is_class_number, is_missing, label_key
from ssl_toolbox.data.tables.split_names import split_named

logger = logging.getLogger(__name__)

Place = Callable[[str], str]
"""Says where a text first is."""
_NUMBER = re.compile(r"[-+]?[0-9]{0,15}([.,][0-9]+)?([eE][-+]?[0-9]{1,2})?(?<=[0-9])")


def meanings(cells: Sequence[str], place: Place, exact: bool, classes: Collection[str] = ()) -> list[str | None]:
    """Each cell's class. Unless `exact`, spellings of one name are merged, and some texts mean that there is none."""
    counts = Counter(filter(None, cells))
    meaning = {cell: unicodedata.normalize("NFC", cell) for cell in counts}
    if exact:
        return [meaning.get(cell) for cell in cells]
    usual, by_value = dict[str, str](), dict[float, str]()
    for cell in sorted(counts, key=lambda cell: (not is_class_number(cell), -counts[cell])):
        name = meaning[cell] = usual.setdefault(label_key(cell), " ".join(meaning[cell].split()))
        other = by_value.setdefault(float(name), name) if re.fullmatch(r"[-+]?[0-9]{1,15}(\.[0-9]*)?", name) else name
        if (is_missing(cell) or (cell == "-" and "+" not in counts)) and cell not in classes:
            raise DataError(
                f"{place(cell)}: '{cell}' may be a class or no label. If it is no label, leave the cell empty. "
                "If it is a class, name it in `classes`."
            )
        if (other != name or (name != cell and len(cell) == 1)) and cell not in classes:
            raise DataError(
                f"{place(cell)}: '{cell}' and '{other}' may be one class or two. Spell them alike. "
                "Or keep them apart with `exact_labels`."
            )
    if merged := [f"'{cell}' as '{name}'" for cell, name in meaning.items() if cell != name and not name.isdecimal()]:
        logger.info("Read %s.", first_few(merged))
    are_numbers = len(usual) > 2 and all(map(is_class_number, usual.keys() - {"-1"}))
    for cell, name in list(meaning.items()):
        if name not in classes and (split_named(name) == "unlabeled" or (are_numbers and label_key(name) == "-1")):
            logger.info("%s: '%s' is read as no label.", place(cell), cell)
            del meaning[cell]
    return [meaning.get(cell) for cell in cells]


def refuse_joined(cells: Collection[str], place: Place, classes: Collection[str]) -> None:
    """For a column that is read as one label an image."""
    words: Mapping[str, list[str]] = {cell: re.split(r"[,\s]+", cell) for cell in cells if cell}
    whole = set(map(label_key, words))
    # Words that hardly ever stand alone, but in many more combinations than there are words.
    recombine = len(words) > 1.5 * len({word for own in words.values() for word in own})
    recombine = recombine and len(set(map(len, words.values()))) > 2
    for cell, own in words.items():
        is_several = (
            len(own) > 1 and not _NUMBER.fullmatch(cell) and (recombine or whole.issuperset(map(label_key, own)))
        )
        if cell not in classes and (is_several or re.search(r"\S\s*[;|]\s*\S", cell) or len(as_list(cell) or ()) > 1):
            raise DataError(
                f"{place(cell)}: '{cell}' may be one class or several labels. For several, use `multi_label`. "
                "If it is one class, use `exact_labels`."
            )


def refuse_continuous(cells: Sequence[str], place: Place, is_guess: bool = False) -> None:
    """Measurements and free text are no classes. A few labels for each of the numbers from 0 up are."""
    counts = Counter(
        re.sub(r"(?<=[.,]\d)(\d*) ?[a-zµ%°]{1,3}$", r"\1", cell) for cell in cells if cell
    )  # without units
    is_varied = len(counts) >= 5 and 3 * len(counts) > counts.total()
    if all(map(_NUMBER.fullmatch, counts)) and (numbers := [float(cell.replace(",", ".")) for cell in counts]):
        is_sparse = len(counts) >= 20 and max(numbers) > 1.2 * len(counts)
        fractional = not all(number.is_integer() for number in numbers)
        is_refused = (is_varied or len(counts) > 20) if fractional else is_varied and is_sparse
    else:
        is_refused = is_guess and len(counts) >= 20 and len(counts) > 0.8 * counts.total()
    if is_refused:
        raise DataError(
            f"{place(next(filter(None, cells)))}: the labels look continuous, with {len(counts):,} values among "
            f"{counts.total():,} ({first_few(counts, 3)}). Sort them into classes. Or name another column in "
            "`label_column`. If each value is a class, use `exact_labels`."
        )
