"""CSV tables as people and spreadsheets save them."""

import re
from collections.abc import Callable, Sequence
from io import StringIO
from pathlib import Path
from unicodedata import normalize

import numpy as np
import pandas as pd

from kernelsight.errors import InputError
from kernelsight.io.text import read_text

MAX_TABLE_BYTES = 2**29
MAX_TABLE_ROWS = 10_000_000
MAX_TABLE_COLUMNS = 1000
MAX_TABLE_CELLS = 120_000_000
_MAX_OWN_TABLE_BYTES = 2**32
_MAX_OWN_TABLE_ROWS = 80_000_000
_HEADER_WITHIN_LINES = 50
_PLAIN_HEADER, _LONGEST_PLAIN_LINE = re.compile(rb"[a-z\d_]+(,[a-z\d_]+)*"), 1000
_SPILLED = "beyond the header"
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_TWO_NUMBERS = r"""[\s"]*\d[-+\d.e]*["\s,;|]+[-\d]"""
_PLAIN_NUMBER = "Write a plain number, such as 12.5"
_BLANKS = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-")


def escape_formula(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run."""
    return f"'{text}" if _FORMULA.match(text) else text


def unescape_formula(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def map_texts(change: Callable[[str], str], texts: pd.Series) -> np.ndarray:
    """Each different text is changed once."""
    rows, words = pd.factorize(texts.to_numpy(object, na_value=""))
    return np.array([change(word) for word in words], object)[rows]


def to_csv(table: pd.DataFrame, header: bool = True) -> str:
    """The table as CSV, in which text stays text."""
    texts = [name for name, kind in table.dtypes.items() if not pd.api.types.is_numeric_dtype(kind)]
    safe = {name: map_texts(escape_formula, table[name]) for name in texts}
    return table.assign(**safe).to_csv(index=False, header=header, lineterminator="\n")


class Table:
    """Cells under lower-case column names. Errors name the file and the row as a spreadsheet numbers it.

    A file with a plain header and plain numbers is parsed straight into numbers, which is many times
    quicker. One that starts with `own_header`, as kernelsight writes it, may also be larger. A `headless`
    table has the `required` columns by position.
    """

    def __init__(
        self,
        path: Path,
        required: Sequence[str],
        numeric: Sequence[str],
        own_header: Sequence[str] = (),
        headless: bool = False,
    ) -> None:
        self.path = path
        parsed = None if headless else _read_plain(path, required, numeric, own_header)
        self.cells = _read_cells(path, required, headless) if parsed is None else parsed
        unparsed = [name for name in numeric if name in self.cells and parsed is None]
        self._has_decimal_comma = self._find_decimal_comma(unparsed) if unparsed else None

    def text(self, column: str) -> np.ndarray:
        rows, words = self.words(column)
        return np.array(words, object)[rows]

    def words(self, column: str) -> tuple[np.ndarray, list[str]]:
        """Each row's position among the column's different texts, and those texts."""
        if column not in self.cells:
            return np.zeros(len(self.cells), int), [""]
        rows, words = pd.factorize(self.cells[column].array)
        return rows, [unescape_formula(normalize("NFC", word.strip())) for word in words]

    def numbers(self, column: str, default: float | None = None) -> np.ndarray:
        """Finite numbers. A missing column or a blank cell gives `default`, if there is one."""
        if column not in self.cells:
            return np.full(len(self.cells), default, dtype=float)
        text = self.cells[column]
        if text.dtype == float:
            values = text.to_numpy()
            blank = np.isnan(values) & (default is not None)
            self.require(column, np.isfinite(values) | blank, _PLAIN_NUMBER)
            return values if default is None else np.where(blank, default, values)
        if self._has_decimal_comma:
            grouped = text.str.fullmatch(_grouped(r"\.", ","))
            self.require(column, grouped | ~text.str.contains(".", regex=False), "Use one decimal mark")
            text = text.str.replace(".", "", regex=False).str.replace(",", ".", regex=False)
        elif self._has_decimal_comma is not None:
            text = text.str.replace(",", "", regex=False)
        values = pd.to_numeric(text, errors="coerce").to_numpy(dtype=float, copy=True)
        if (typeset := np.isnan(values) & (text != "").to_numpy()).any():
            values[typeset] = pd.to_numeric(_plain(text[typeset]), errors="coerce")
        valid = np.isfinite(values)
        if default is not None:
            values[~valid] = default
            valid[~valid] = text[~valid].str.lower().isin(_BLANKS)
        self.require(column, valid, _PLAIN_NUMBER)
        return values

    def require(self, column: str, valid: np.ndarray | pd.Series, fix: str) -> None:
        if not valid.all():
            first = np.argmin(valid)
            cell = self.cells[column].iloc[first]
            if isinstance(cell, float):
                cell = "" if np.isnan(cell) else f"{cell:.12g}"
            found = repr(cell[:40]) if cell else "empty"
            raise InputError(f"{self.path}, row {self.cells.index[first]}: {column} is {found}. {fix}.")

    def _find_decimal_comma(self, columns: Sequence[str]) -> bool | None:
        """Whether the commas in numbers mark decimals or thousands; None if there are no commas."""
        cells = self.cells[columns]
        commas = {name: cells[name].str.contains(",", regex=False) for name in columns}
        commas = {name: rows for name, rows in commas.items() if rows.any()}
        if not commas:
            return None
        if not all(
            cells[name][rows].str.fullmatch(_grouped(",", r"\.")).all() for name, rows in commas.items()
        ):
            return True
        if not any(cells[name].str.contains(".", regex=False).any() for name in columns):
            name, rows = next(iter(commas.items()))
            self.require(name, ~rows, "That comma may mark decimals or thousands: use a decimal point")
        return False


def _plain(numbers: pd.Series) -> pd.Series:
    """Without full-width digits, the typographic minus, or spaces between thousands."""
    numbers = numbers.str.normalize("NFKC").str.replace("\N{MINUS SIGN}", "-")
    return numbers.mask(numbers.str.fullmatch(_grouped(" ", r"\.")), numbers.str.replace(" ", ""))


def _grouped(thousands: str, decimal: str) -> str:
    return rf"[-+]?[1-9]\d{{0,2}}(?:{thousands}\d{{3}})+(?:{decimal}\d*)?"


def _read_plain(
    path: Path, required: Sequence[str], numeric: Sequence[str], own_header: Sequence[str]
) -> pd.DataFrame | None:
    """The parsed cells, or None if the file needs the closer reading that also explains errors."""
    try:
        header = _plain_header(path, own_header)
        if not header or not set(required) <= set(header):
            return None
        floats = [name for name in header if name in numeric or name == "time"]
        cells = pd.read_csv(
            path,
            skiprows=1,
            names=[*header, _SPILLED],
            dtype=dict.fromkeys([*header, _SPILLED], object) | dict.fromkeys(floats, float),
            keep_default_na=False,
            na_values={name: [""] for name in floats},
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except (OSError, ValueError):
        return None
    if np.isnan(cells[required[0]].to_numpy()).any() or cells.pop(_SPILLED).to_numpy().any():
        return None
    cells.index = pd.RangeIndex(2, len(cells) + 2)
    return cells


def _plain_header(path: Path, own_header: Sequence[str]) -> list[str] | None:
    """The columns of a file that starts with their lower-case names, and is within the limits."""
    if not path.is_file():
        return None
    size = path.stat().st_size
    with path.open("rb") as file:
        first = file.readline(_LONGEST_PLAIN_LINE).rstrip()
        if len(first) == _LONGEST_PLAIN_LINE or not _PLAIN_HEADER.fullmatch(first):
            return None
        header = first.decode().split(",")
        # Pandas would take the first cells of a longer row for an index, and shift all columns.
        if len(set(header)) < len(header) or file.readline(2**20).count(b",") > len(header):
            return None
        most_bytes, most_rows = MAX_TABLE_BYTES, min(MAX_TABLE_ROWS, MAX_TABLE_CELLS // len(header))
        if header == list(own_header):
            most_bytes, most_rows = _MAX_OWN_TABLE_BYTES, _MAX_OWN_TABLE_ROWS
        if size > most_bytes:
            return None
        file.seek(0)
        blocks = iter(lambda: file.read(2**22), b"") if size > min(most_rows, MAX_TABLE_ROWS) else ()
        rows = sum(max(block.count(b"\n"), block.count(b"\r")) for block in blocks)
    # A row has a separator for each column, so a file of mere line ends is not plain.
    return header if rows <= min(most_rows, size / len(header)) else None


def _read_cells(path: Path, required: Sequence[str], headless: bool) -> pd.DataFrame:
    text = read_text(path, MAX_TABLE_BYTES)
    lines = text.split("\n", _HEADER_WITHIN_LINES)
    above, separator, names = (_add_header if headless else _find_header)(path, lines, required)
    _check_extent(path, text.count("\n"), len(names))
    try:
        cells = pd.read_csv(
            StringIO("\n" * above + "\n".join(lines[above:])),
            sep=separator,
            names=range(len(names) + 1),  # one more, for rows that end with a separator
            dtype=str,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError as error:
        cause = str(error).split("error: ")[-1].strip()
        raise InputError(f"{path}: {cause}. Put cells that hold {separator!r} in double quotes.") from error
    cells = cells.apply(lambda column: column.str.strip())
    cells.index += 0 if headless else 1
    header, cells = cells.iloc[above], cells.iloc[above + 1 :]
    if (spilled := cells[len(names)] != "").any():
        raise InputError(
            f"{path}, row {spilled.idxmax()} has more cells than the header. "
            f"Put cells that hold {separator!r} in double quotes."
        )
    # Joined files repeat their header.
    cells = cells[(cells != "").any(axis=1) & (cells != header).any(axis=1)]
    cells = cells.set_axis([*header.str.lower().str.replace(r"[\s-]+", "_", regex=True)], axis=1)
    cells = cells.drop(columns="")
    if len(twice := cells.columns[cells.columns.duplicated()]):
        raise InputError(f"{path} has two columns named {twice[0]}. Remove or rename one.")
    return cells


def _check_extent(path: Path, rows: int, columns: int) -> None:
    for count, limit, what in (
        (rows, MAX_TABLE_ROWS, "rows"),
        (columns, MAX_TABLE_COLUMNS, "columns"),
        (rows * columns, MAX_TABLE_CELLS, "cells"),
    ):
        if count > limit:
            raise InputError(f"{path} is over the limit of {limit:,} {what} for a table. Split it.")


def _add_header(path: Path, lines: list[str], names: Sequence[str]) -> tuple[int, str, list[str]]:
    """Put a header above the first row of numbers, in place of any title or header that the file has."""
    starts = (at for at, line in enumerate(lines[:_HEADER_WITHIN_LINES]) if re.match(_TWO_NUMBERS, line))
    above = next(starts, 0)
    separator = next((mark for mark in ";\t|," if mark in lines[above][:200].strip()), " ")
    lines.insert(above, separator.join(names))
    return above, separator, list(names)


def _find_header(path: Path, lines: list[str], required: Sequence[str]) -> tuple[int, str, list[str]]:
    """The number of lines above the header, the separator and the header's cells."""
    missing = list(required)
    for above, line in enumerate(lines[:_HEADER_WITHIN_LINES]):
        for separator in ",;\t|":
            names = [
                cell.strip().strip('"').strip().lower() for cell in line.split(separator, MAX_TABLE_COLUMNS)
            ]
            missing = min(missing, [name for name in required if name not in names], key=len)
            if not missing:
                return above, separator, names
    raise InputError(
        f"{path} has no column named {', '.join(missing)}. Start it with the header {','.join(required)}."
    )
