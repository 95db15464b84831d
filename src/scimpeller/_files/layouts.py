"""Finding the counts in a folder, and telling by their name what wrote them."""

import re
from dataclasses import replace
from pathlib import Path

from anndata import AnnData

from scimpeller._files.platforms import Sample, add_tenx_positions, listing, read_cosmx, read_merscope
from scimpeller._files.tenx import join_genomes, read_h5, read_mtx
from scimpeller._runtime.messages import logger

EXPECTED = (
    "an .h5ad, a .zarr, a 10x .h5 or matrix.mtx, or the output of Cell Ranger, Space Ranger, Xenium, MERSCOPE or CosMx"
)
# The size at which 10x Genomics advises to begin.
_USUAL_BIN = 8
# What follows a sample's prefix in the name of its counts. Where a sample has several, the first here is read.
_COUNTS = [
    r"(filtered_(feature|gene)_bc_matri(x|ces)(_h5)?|cell_feature_matrix)\.h5",
    r"(filtered_(feature|gene)_bc_matri(x|ces)(_mex)?|cell_feature_matrix)",
    r"raw_(feature|gene)_bc_matri(x|ces)(_h5)?\.h5",
    r"raw_(feature|gene)_bc_matri(x|ces)(_mex)?",
    r"matrix\.mtx(\.gz)?",
    r"cell_by_gene.*\.csv(\.gz)?",
    r"exprMat_file\.csv(\.gz)?",
]


def read_folder(path: Path, bin_size: int | None) -> AnnData:
    if _classify(path) and _genome_folders(path):
        return _read_matrix_folder(path)
    folder = path / "outs" if (path / "outs").is_dir() else path
    name = folder.resolve().parent.name if folder.resolve().name == "outs" else folder.resolve().name
    bins = _choose_bins(folder, bin_size)
    prefix, counts = _find_counts(bins or folder)
    # Visium HD keeps one copy of its images for all sizes of bins.
    places = dict.fromkeys(place for parent in (bins or folder, folder) for place in (parent, parent / "spatial"))
    return _read_counts(counts, Sample(name, tuple(places), prefix, alone=True))


def read_file(path: Path, is_hdf5: bool) -> AnnData:
    """One sample's counts, with the files beside them that share their prefix."""
    known = _classify(path)
    if known is None and not is_hdf5:
        advice = " Convert it to .h5ad in R, with anndataR." if path.suffix.lower() in (".rds", ".rdata") else ""
        raise ValueError(f"Expected {EXPECTED}, and found {path}.{advice}")
    if known is None:
        return read_h5(path)
    return _read_counts(path, Sample(path.resolve().parent.name, (path.parent,), known[0]))


def _choose_bins(folder: Path, bin_size: int | None) -> Path | None:
    """The folder of Visium HD's bins of that size, or None for any other platform."""
    found = [folder.resolve(), *folder.glob("square_*um"), *folder.glob("binned_outputs/square_*um")]
    sizes = {int(match[1]): path for path in found if (match := re.fullmatch(r"square_(\d+)um", path.name))}
    if not sizes and bin_size is None:
        return None
    if not sizes:
        raise ValueError(f"bin_size is for Visium HD, but {folder} has no binned_outputs. It holds {listing(folder)}.")
    chosen = bin_size if bin_size is not None else _USUAL_BIN if len(sizes) > 1 else min(sizes)
    if chosen not in sizes:
        raise ValueError(
            f"{folder} holds bins of {sorted(sizes)} micrometres, and none of {chosen!r}. Choose one, as with "
            f"bin_size={max(sizes)}."
        )
    if bin_size is None and len(sizes) > 1:
        logger.info(f"Reading the bins of {chosen} micrometres. Choose among {sorted(sizes)} with bin_size.")
    return sizes[chosen]


def _classify(path: Path) -> tuple[str, int] | None:
    """If it holds counts by its name: the sample's prefix, and the rank of its kind."""
    for rank, pattern in enumerate(_COUNTS):
        if not path.name.startswith(".") and (match := re.fullmatch(f"(.*?){pattern}", path.name, re.IGNORECASE)):
            return match[1], rank
    return None


def _find_counts(folder: Path) -> tuple[str, Path]:
    found = sorted((*known, path) for path in folder.iterdir() if (known := _classify(path)))
    if not found:
        raise ValueError(f"Expected {EXPECTED}, and found a folder {folder} with {listing(folder)}.")
    prefix, rank, path = found[0]
    # The same file, compressed and not, is no choice.
    rivals = {other.name.removesuffix(".gz"): other.name for its, kind, other in found if its != prefix or kind == rank}
    if len(rivals) > 1:
        raise ValueError(f"{folder} holds several matrices: {list(rivals.values())[:10]}. Name the file of one.")
    return prefix, path


def _read_counts(path: Path, sample: Sample) -> AnnData:
    name = path.name.casefold()
    if "cell_by_gene" in name:
        return read_merscope(path, sample)
    if "exprmat_file" in name:
        return read_cosmx(path, sample)
    if name.endswith(".h5"):
        adata = read_h5(path)
    elif path.is_dir():
        adata = _read_matrix_folder(path)
    else:
        adata = _mtx(path, sample)
    add_tenx_positions(adata, sample)
    return adata


def _genome_folders(folder: Path) -> list[Path]:
    """Before Cell Ranger 3, a matrix folder held a folder for each genome."""
    return sorted({matrix.parent for matrix in folder.glob("*/matrix.mtx*")})


def _read_matrix_folder(folder: Path) -> AnnData:
    genomes = {}
    for place in _genome_folders(folder) or [folder]:
        prefix, matrix = _find_counts(place)
        genomes[place.name] = _mtx(matrix, Sample(place.name, (place,), prefix))
    return join_genomes(genomes)


def _mtx(matrix: Path, sample: Sample) -> AnnData:
    sample = replace(sample, folders=(matrix.parent,))
    features = sample.require(r"(features|genes)\.(tsv|txt)", "features.tsv or genes.tsv")
    return read_mtx(matrix, features, sample.require(r"barcodes\.(tsv|txt)", "barcodes.tsv"))
