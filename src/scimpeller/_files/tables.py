"""The text and parquet tables that instruments write: cells by genes, and cells with their positions."""

import gzip
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from scimpeller._anndata import keys

_ENCODING = "utf-8-sig"
_ROWS_AT_ONCE = 20_000
_MISSING = ["NA", "NaN", "nan"]


def first_line(path: Path) -> str:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding=_ENCODING) as file:
        return next((line for line in file if line.strip()), "")


def _separator(path: Path) -> str:
    """Instruments write commas or tabs, and a spreadsheet may save the file again with semicolons."""
    return max(",;\t", key=first_line(path).count)


def read_text(path: Path, **options: Any) -> Any:
    """Only an empty field is missing, since a gene may be called NA."""
    defaults = {"sep": _separator(path), "keep_default_na": False, "na_values": [""]}
    return pd.read_csv(path, encoding=_ENCODING, skipinitialspace=True, index_col=False, **defaults | options)


def read_table(path: Path, **options: Any) -> pd.DataFrame:
    """A text table comes as text, since ids may have 38 digits. `attach_cells` finds the numbers."""
    if path.suffix == ".parquet":
        table = pd.read_parquet(path)
    else:
        table = read_text(path, dtype=str, **options)
        if _separator(path) == ";":  # where spreadsheets write semicolons, they write decimal commas
            table = table.replace(r"^(-?\d+),(\d+)$", r"\1.\2", regex=True)
    table = table.reset_index(drop=table.index.name is None).dropna(how="all")
    return table.rename(columns=lambda name: str(name).strip())


def column_names(table: pd.DataFrame, wanted: Sequence[str], path: Path) -> list[str]:
    """The table's own spelling of the `wanted` columns."""
    spelled = {name.strip().casefold(): name for name in table.columns}
    if absent := [name for name in wanted if name.casefold() not in spelled]:
        raise ValueError(f"Expected the columns {absent} in the first row of {path}, and found {list(table)[:12]}.")
    return [name if name in table else spelled[name.casefold()] for name in wanted]


def cell_ids(table: pd.DataFrame, columns: Sequence[str]) -> pd.Index:
    """The `columns` as one text for each row. Early Xenium tables hold bytes, and pandas may have saved 7 as 7.0."""

    def text(value: Any) -> str:
        written = (value.decode() if isinstance(value, bytes) else str(value)).strip()
        number = written.removesuffix(".0")
        return number if number.isdecimal() else written

    return pd.Index(["_".join(map(text, row)) for row in zip(*(table[name] for name in columns))], dtype=object)


def read_counts_table(path: Path, id_columns: Sequence[str], other_columns: Sequence[str] = ()) -> AnnData:
    """A row for each cell, with its `id_columns`, any of `other_columns`, and a column for each gene."""
    header, blocks, names = read_text(path, nrows=0), [], []
    skipped = [name for name in header if name in other_columns or name.startswith("Unnamed: ")]
    genes = [name for name in header if name not in (*id_columns, *skipped)]
    with read_text(path, dtype=dict.fromkeys(id_columns, str), chunksize=_ROWS_AT_ONCE) as parts:
        for part in parts:
            part = part.dropna(how="all")
            names.append(cell_ids(part, id_columns))
            blocks.append(sparse.csr_matrix(_numbers(part[genes].set_axis(names[-1]), path, np.float32)))
    cells = pd.Index(np.concatenate(names), dtype=object)
    if not cells.is_unique:
        raise ValueError(f"Expected one row for each cell in {path}, and found {cells[cells.duplicated()][0]!r} twice.")
    var = pd.DataFrame(index=[gene.strip() for gene in genes])
    return AnnData(sparse.vstack(blocks, format="csr"), obs=pd.DataFrame(index=cells), var=var)


def attach_cells(adata: AnnData, table: pd.DataFrame, ids: Sequence[str], xy: Sequence[str], path: Path) -> None:
    """Put the columns `xy` in obsm, and the others in obs. Rows are matched by their `ids`, never by their order."""
    xy, table = column_names(table, xy, path), table.set_axis(cell_ids(table, ids))
    table = table[table.index.isin(adata.obs_names)]
    if not table.index.is_unique:
        table = table[~table.duplicated()]
    if len(repeated := table.index[table.index.duplicated()]):
        raise ValueError(f"Expected one row for each cell in {path}, and found different rows for {repeated[0]!r}.")
    if len(absent := adata.obs_names[~adata.obs_names.isin(table.index)]):
        raise ValueError(
            f"Expected a row in {path} for each of the matrix's {adata.n_obs:,} cells, and found none for "
            f"{len(absent):,}, such as {list(absent[:3])}. The files may be of different samples, or cut short."
        )
    table = table.loc[adata.obs_names]
    adata.obsm[keys.SPATIAL] = _numbers(table[xy], path, float, may_be_missing=True)
    for name in table.columns.difference(xy, sort=False):
        if not name.startswith("Unnamed: ") and not (len(ids) == 1 and name in ids):
            adata.obs[name] = _typed(table[name])


def _numbers(table: pd.DataFrame, path: Path, dtype: Any, may_be_missing: bool = False) -> np.ndarray:
    is_numeric = all(kind.kind in "iuf" for kind in table.dtypes)
    numbers = (table if is_numeric else table.apply(pd.to_numeric, errors="coerce")).to_numpy(dtype)
    wrong = np.isnan(numbers)
    if may_be_missing:
        wrong &= ~(table.isna() | table.isin(_MISSING)).to_numpy()
    if wrong.any():
        row, column = np.argwhere(wrong)[0]
        value = table.iloc[row, column]
        raise ValueError(
            f"Expected a number such as 12 or 1234.5 in {path}, for cell {table.index[row]!r} under "
            f"{table.columns[column]!r}, and found {'nothing' if pd.isna(value) else repr(value)}."
        )
    return numbers


def _typed(column: pd.Series) -> Any:
    """Numbers where a column of text holds only those, and otherwise categories, which can be stored with gaps."""
    if column.dtype.kind in "iufb":
        return column
    numbers = pd.to_numeric(column, errors="coerce")
    if (numbers.notna() | column.isna() | column.isin(_MISSING)).all() and numbers.dtype.kind in "iuf":
        return numbers
    return pd.Categorical(column.map(str, na_action="ignore"))
