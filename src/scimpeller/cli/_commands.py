"""What each command does. Heavy imports wait, so that `--help` and a wrong OUT are answered at once."""

from pathlib import Path
from typing import Any

import scimpeller as si
from scimpeller._files.atomic import beside
from scimpeller._runtime.messages import logger


def impute(source: Path, target: Path, overwrite: bool = False, model: Path | None = None, **options: Any) -> None:
    _check_data_target(target, overwrite)
    from scimpeller._files.write import check_can_write, write_data

    fitted = None if model is None else si.load(model)
    adata = _read(source, options)
    n_layers = 1 + options.get("uncertainty", False)
    check_can_write(adata, target, adata.n_obs * len(options.get("genes", adata.var_names)) * n_layers)
    _clean_if_asked(adata, options)
    result = si.tl.impute(adata, model=fitted, lazy=True, **options)
    write_data(adata if result is None else result, target, options.get("n_jobs"))


def fit(source: Path, target: Path, overwrite: bool = False, **options: Any) -> None:
    if target.suffix in (".h5ad", ".h5", ".zarr") or target.is_dir() or target.resolve() == source.resolve():
        raise ValueError(f"OUT must be a file for the model, such as model.safetensors, unlike {target}.")
    _check_target(target, overwrite)
    adata = _read(source, options)
    _clean_if_asked(adata, options)
    model = si.tl.fit(adata, **options)
    model.save(target)
    space = (
        "Space was used, so the data that it is applied to needs positions" if model.spatial else "Space was not used"
    )
    logger.info(f"Saved a model of {len(model.genes):,} genes as {target}. {space}. Pass it to impute with --model.")


def predict_genes(source: Path, reference: Path, target: Path, overwrite: bool = False, **options: Any) -> None:
    _check_data_target(target, overwrite)
    from scimpeller._anndata.containers import annotations_of
    from scimpeller._files.write import check_can_write, write_data
    from scimpeller.tl._predict_genes import about_the_reference

    adata = _read(source, options)
    with about_the_reference():
        cells = si.read(reference, table=options.pop("reference_table", None), lazy=True)
    var = cells.raw.var if options.get("reference_use_raw") and cells.raw is not None else cells.var
    check_can_write(annotations_of(adata, var=var), target, adata.n_obs * len(options.get("genes", var)))
    _clean_if_asked(adata, options)
    write_data(si.tl.predict_genes(adata, reference=cells, lazy=True, **options), target, options.get("n_jobs"))


def demo(picture: Path = Path("scimpeller_demo.png"), overwrite: bool = False) -> None:
    _check_target(picture, overwrite)
    from scimpeller.pl._canvas import check_save

    check_save(picture)
    adata = si.datasets.tissue(n_cells=6400, depth=200)
    si.tl.impute(adata)
    best = adata.var[adata.var["marks"].isna() & (adata.var["imputed_held_out"] > 100)].nlargest(3, "imputed_gain")
    si.pl.compare(adata, genes=best.index, show=False, save=picture)
    scores = adata.uns["imputed"]["scores"]
    print(
        f"Held-out score: {scores['bits']:.3f} bits a molecule (raw counts: {scores['raw_bits']:.3f}). See {picture}."
    )


def _read(source: Path, options: dict[str, Any]) -> Any:
    """Takes the reader's arguments out of `options`."""
    return si.read(source, bin_size=options.pop("bin_size", None), table=options.pop("table", None), lazy=True)


def _clean_if_asked(adata: Any, options: dict[str, Any]) -> None:
    """Removes spillover, and points `options` to the cleaned layer."""
    if not options.pop("remove_spillover", False):
        return
    if options.get("spatial_key", "") is None:
        raise ValueError("--remove-spillover needs the cells' positions, so it cannot go with --no-spatial.")
    about_values = {name: options.pop(name) for name in ("layer", "use_raw", "scale") if name in options}
    shared = {name: options[name] for name in ("spatial_key", "library_key", "rng", "n_jobs") if name in options}
    si.pp.remove_spillover(adata, **about_values, **shared)
    options["layer"] = "own"


def _check_target(target: Path, overwrite: bool) -> None:
    if target.exists() and not overwrite:
        raise FileExistsError(f"{target} exists. Pass --overwrite to replace it.")
    if target.is_dir():
        from scimpeller._files.stores import is_anndata_zarr

        # A SpatialData store is one too, but its images and shapes would be lost.
        if target.suffix != ".zarr" or not is_anndata_zarr(target):
            raise IsADirectoryError(f"{target} is a folder and not a zarr store of an AnnData, so it is not replaced.")
    with beside(target) as trial:
        trial.touch()


def _check_data_target(target: Path, overwrite: bool) -> None:
    _check_target(target, overwrite)
    if target.suffix not in (".h5ad", ".zarr"):
        raise ValueError(f"OUT must end in .h5ad or .zarr, unlike {target}.")
