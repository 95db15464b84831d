"""The command line."""

import argparse
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import scimpeller as si

_READABLE = ".h5ad, .zarr, a 10x .h5, or a 10x or Space Ranger folder"


def main(arguments: Sequence[str] | None = None) -> int:
    options = vars(_parser().parse_args(arguments))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the readers' advice is for code, which this user is not writing
            options.pop("run")(**options)
    except (ValueError, KeyError, TypeError, OSError, MemoryError, RuntimeError) as error:
        message = error.args[0] if isinstance(error, KeyError) else error
        print("scimpeller: error:", *str(message).split(), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="scimpeller", description=si.__doc__)
    parser.add_argument("--version", action="version", version=si.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    impute = commands.add_parser("impute", help="impute a file", argument_default=argparse.SUPPRESS)
    impute.set_defaults(run=_impute)
    add = impute.add_argument
    add("source", metavar="IN", type=Path, help=_READABLE)
    add("target", metavar="OUT", type=Path, help=".h5ad or .zarr: the input with the results added")
    _add_shared_flags(impute)
    add("--method", choices=("auto", "impeller", "gaegat"))
    add("--objective", choices=("molecules", "published"))
    add("--model", type=Path, help="a saved model, to apply without training")
    add("--uncertainty", action="store_true", help="also write standard deviations")
    add("--key-added", help="the name of the result (default: imputed)")

    about = "predict the genes that a panel did not measure"
    predict = commands.add_parser("predict-genes", help=about, argument_default=argparse.SUPPRESS)
    predict.set_defaults(run=_predict_genes)
    add = predict.add_argument
    add("source", metavar="IN", type=Path, help=f"the panel: {_READABLE}")
    add("reference", metavar="REFERENCE", type=Path, help="cells of the same tissue with more genes")
    add("target", metavar="OUT", type=Path, help=".h5ad or .zarr: the panel's cells with the reference's genes")
    _add_shared_flags(predict)
    add("--labels-key", help="a column of the reference's obs to give to the panel's cells")
    add("--var-key", help="the column of var to match genes by")
    for flag in ("layer", "scale", "var-key", "batch-key"):
        add(f"--reference-{flag}", help=f"as --{flag}, for the reference")
    add("--reference-use-raw", action="store_true", help="as --use-raw, for the reference")

    demo = commands.add_parser("demo", help="impute a simulated tissue and draw it", argument_default=argparse.SUPPRESS)
    demo.set_defaults(run=_demo)
    demo.add_argument("--picture", type=Path, help="where to save it (default: scimpeller_demo.png)")
    demo.add_argument("--overwrite", action="store_true", help="replace the picture if it exists")
    return parser


def _add_shared_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--overwrite", action="store_true", help="replace OUT if it exists")
    add("--layer", help="the layer with the counts, if not X")
    add("--use-raw", action="store_true", help="take the counts from raw")
    add("--scale", help="if the values cannot tell: counts, reads, linear, log1p, log2, log10 or sqrt")
    add("--genes", nargs="+", metavar="GENE", help="write only these genes")
    add("--spatial-key", help="the coordinates in obsm (default: spatial)")
    add("--no-spatial", action="store_const", const=None, dest="spatial_key", help="leave space out")
    add("--library-key", help="the column of obs that names sections")
    add("--batch-key", help="the column of obs that names samples")
    add("--rng", "--seed", type=int, help="the seed (default: 0)")
    add("--device", help="auto, cpu or cuda")
    add("--n-jobs", type=int, help="threads (default: all cores)")


def _check_target(target: Path, overwrite: bool) -> None:
    if target.exists() and not overwrite:
        raise FileExistsError(f"{target} exists. Pass --overwrite to replace it.")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"The folder {target.parent} does not exist.")
    if target.is_dir() and not any((target / marker).exists() for marker in ("zarr.json", ".zgroup")):
        raise IsADirectoryError(f"{target} is a folder and not a zarr store, so it is not replaced.")


def _check_data_target(target: Path, overwrite: bool) -> None:
    _check_target(target, overwrite)
    if target.suffix not in (".h5ad", ".zarr"):
        raise ValueError(f"OUT must end in .h5ad or .zarr, unlike {target}.")


def _predict_genes(source: Path, reference: Path, target: Path, overwrite: bool = False, **options: Any) -> None:
    _check_data_target(target, overwrite)
    from scimpeller._files.data_file import opened, write_data

    with opened(source) as adata, opened(reference) as cells:
        write_data(si.tl.predict_genes(adata, reference=cells, lazy=True, **options), target, options.get("n_jobs"))


def _impute(source: Path, target: Path, overwrite: bool = False, model: Path | None = None, **options: Any) -> None:
    _check_data_target(target, overwrite)
    from scimpeller._files.data_file import opened, write_data

    fitted = None if model is None else si.load(model)
    with opened(source) as adata:
        result = si.tl.impute(adata, model=fitted, lazy=True, **options)
        write_data(adata if result is None else result, target, options.get("n_jobs"))


def _demo(picture: Path = Path("scimpeller_demo.png"), overwrite: bool = False) -> None:
    _check_target(picture, overwrite)
    from scimpeller._files.atomic import replacing

    adata = si.datasets.tissue(n_cells=6400, depth=200)
    si.tl.impute(adata)
    best = adata.var[adata.var["marks"].isna() & (adata.var["imputed_held_out"] > 100)].nlargest(3, "imputed_gain")
    axes = si.pl.compare(adata, genes=best.index, show=False)
    with replacing(picture) as temporary:
        axes[0, 0].figure.savefig(temporary, dpi=130)
    scores = adata.uns["imputed"]["scores"]
    print(
        f"Held-out score: {scores['bits']:.3f} bits a molecule (raw counts: {scores['raw_bits']:.3f}). See {picture}."
    )
