"""What each platform writes beside its counts. Files of one sample may share a prefix, as those from GEO do."""

import gzip
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from anndata import AnnData

from scimpeller._anndata import keys
from scimpeller._anndata.feature_types import is_control_name
from scimpeller._files.tables import attach_cells, column_names, first_line, read_counts_table, read_table, read_text
from scimpeller._runtime.messages import logger

_VISIUM_COLUMNS = ["barcode", "in_tissue", "array_row", "array_col", "pxl_row_in_fullres", "pxl_col_in_fullres"]


@dataclass(frozen=True)
class Sample:
    """Where to look for a sample's files."""

    name: str
    folders: tuple[Path, ...]
    prefix: str = ""
    alone: bool = False  # no other sample is there, so files without the prefix are its own too

    def find(self, pattern: str) -> Path | None:
        """The first file whose name is the prefix and the regular expression, compressed or not."""
        prefix = f"({re.escape(self.prefix)})?" if self.alone else re.escape(self.prefix)
        wanted = re.compile(rf"{prefix}(?:{pattern})(\.gz)?", re.IGNORECASE)
        files = (file for folder in self.folders if folder.is_dir() for file in sorted(folder.iterdir()))
        return next((file for file in files if wanted.fullmatch(file.name) and file.is_file()), None)

    def require(self, pattern: str, name: str) -> Path:
        if (path := self.find(pattern)) is None:
            raise ValueError(
                f"Expected {self.prefix}{name} in {self.folders[0]}, and found {listing(self.folders[0])}."
            )
        return path


def listing(folder: Path) -> str:
    names = sorted(entry.name for entry in folder.iterdir() if not entry.name.startswith("."))
    return ", ".join(map(repr, names[:10])) + (f" and {len(names) - 10} more" if len(names) > 10 else "") or "nothing"


def add_tenx_positions(adata: AnnData, sample: Sample) -> None:
    """Those of Visium, Visium HD or Xenium. Dissociated cells have none."""
    if path := sample.find(r"tissue_positions(_list)?\.(parquet|csv)"):
        has_header = path.suffix == ".parquet" or "pxl_" in first_line(path).casefold()
        table = read_table(path) if has_header else read_table(path, names=_VISIUM_COLUMNS)
        barcode = column_names(table, ["barcode"], path)
        attach_cells(adata, table, barcode, ["pxl_col_in_fullres", "pxl_row_in_fullres"], path)
        adata.uns[keys.SPATIAL] = {sample.name: _visium_images(sample)}
        if "in_tissue" in adata.obs and (n_outside := int((adata.obs["in_tissue"] == 0).sum())):
            logger.info(f"{n_outside:,} of the {adata.n_obs:,} spots lie outside the tissue: see obs['in_tissue'].")
    elif path := sample.find(r"cells\.(parquet|csv)"):
        table = read_table(path)
        attach_cells(adata, table, column_names(table, ["cell_id"], path), ["x_centroid", "y_centroid"], path)
    elif sample.find(r"scalefactors_json\.json|experiment\.xenium|cell_feature_matrix\.h5"):
        logger.warning(f"{sample.folders[0]} has no tissue_positions or cells table, so the cells have no positions.")


def _visium_images(sample: Sample) -> dict[str, Any]:
    """Whichever are there, laid out for the plots of scanpy and squidpy."""
    from matplotlib.image import imread

    found: dict[str, Any] = {"images": {}}
    for size in ("hires", "lowres"):
        if path := sample.find(rf"tissue_{size}_image\.png"):
            with _opened(path) as file:
                found["images"][size] = imread(file)
    if path := sample.find(r"scalefactors_json\.json"):
        with _opened(path) as file:
            found["scalefactors"] = {name: value for name, value in json.load(file).items() if value is not None}
    return found


def _opened(path: Path) -> Any:
    return gzip.open(path) if path.suffix == ".gz" else path.open("rb")


def read_merscope(counts: Path, sample: Sample) -> AnnData:
    path = sample.require(r"cell_metadata.*\.csv", "cell_metadata.csv")
    table = read_table(path)
    adata = read_counts_table(counts, [_merscope_id(read_text(counts, nrows=0).columns)])
    attach_cells(adata, table, [_merscope_id(table.columns)], ["center_x", "center_y"], path)
    return _with_controls_marked(adata, "Blank")


def _merscope_id(columns: Any) -> str:
    """Older releases leave the column without a name, and put it first."""
    return next((name for name in columns if name.strip().casefold() in ("entityid", "cell")), columns[0])


def read_cosmx(counts: Path, sample: Sample) -> AnnData:
    path, ids = sample.require(r"metadata_file\.csv", "metadata_file.csv"), ["fov", "cell_ID"]
    table = read_table(path)
    # Newer exports name a cell in two more ways.
    adata = read_counts_table(counts, column_names(read_text(counts, nrows=0), ids, counts), ["cell", "cell_id"])
    if (unassigned := adata.obs_names.str.endswith("_0")).any():
        logger.info(f"{unassigned.sum():,} rows with cell_ID 0 hold the molecules outside any cell, and are left out.")
        adata = adata[~unassigned].copy()
    xy = ["CenterX_global_px", "CenterY_global_px"]
    attach_cells(adata, table, column_names(table, ids, path), xy, path)
    return _with_controls_marked(adata, "Negative Control")


def _with_controls_marked(adata: AnnData, kind: str) -> AnnData:
    adata.var[keys.FEATURE_TYPES] = np.where(is_control_name(adata.var_names), kind, "Gene Expression")
    return adata
