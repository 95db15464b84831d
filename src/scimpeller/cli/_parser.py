"""The commands' arguments. A flag that is left out is not passed on, so each default is that of the function."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import scimpeller as si
from scimpeller.cli import _commands

_READABLE = "an .h5ad, a .zarr, a 10x matrix, or a folder from Cell Ranger, Space Ranger, Xenium, MERSCOPE or CosMx"


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="scimpeller", description=si.__doc__)
    parser.add_argument("--version", action="version", version=si.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, run: Callable[..., None], about: str) -> Callable[..., Any]:
        """The function that adds an argument to a new command, which notes its flags for its messages."""
        subparser = commands.add_parser(name, help=about, description=about, argument_default=argparse.SUPPRESS)
        flags: list[str] = []
        subparser.set_defaults(run=run, flags=flags)
        return lambda *names, **options: flags.extend(subparser.add_argument(*names, **options).option_strings)

    add = command("impute", _commands.impute, "impute a file or an instrument's folder")
    add("source", metavar="IN", type=Path, help=_READABLE)
    add("target", metavar="OUT", type=Path, help=".h5ad or .zarr: the input with the results added")
    _add_shared_flags(add)
    add("--genes", nargs="+", metavar="GENE", help="write only these genes")
    add("--method", choices=("auto", "impeller", "gaegat"))
    add("--objective", choices=("molecules", "published"))
    add("--model", type=Path, help="a model from `scimpeller fit`, to apply without training")
    add("--uncertainty", action="store_true", help="also write standard deviations")
    add("--smooth", action="store_true", help="write only what cells of one state share")
    add("--key-added", help="the name of the result (default: imputed)")

    add = command("fit", _commands.fit, "fit a model and save it, for impute's --model")
    add("source", metavar="IN", type=Path, help=_READABLE)
    add("target", metavar="OUT", type=Path, help="the model's file, such as model.safetensors")
    _add_shared_flags(add)
    add("--method", choices=("auto", "impeller", "gaegat"))

    add = command("predict-genes", _commands.predict_genes, "predict the genes that a panel did not measure")
    add("source", metavar="IN", type=Path, help=f"the panel: {_READABLE}")
    add("reference", metavar="REFERENCE", type=Path, help="cells of the same tissue with more genes")
    add("target", metavar="OUT", type=Path, help=".h5ad or .zarr: the panel's cells with the reference's genes")
    _add_shared_flags(add)
    add("--genes", nargs="+", metavar="GENE", help="write only these genes")
    add("--labels-key", help="a column of the reference's obs to give to the panel's cells")
    add("--var-key", help="the column of var to match genes by")
    for flag in ("layer", "scale", "var-key", "batch-key", "table"):
        add(f"--reference-{flag}", help=f"as --{flag}, for the reference")
    add("--reference-use-raw", action="store_true", help="as --use-raw, for the reference")

    add = command("demo", _commands.demo, "impute a simulated tissue and draw it")
    add("--picture", type=Path, help="where to save it (default: scimpeller_demo.png)")
    add("--overwrite", action="store_true", help="replace the picture if it exists")
    return parser


def _add_shared_flags(add: Callable[..., Any]) -> None:
    add("--overwrite", action="store_true", help="replace OUT if it exists")
    add("--bin-size", type=int, help="for Visium HD, the side of a bin in micrometres (default: 8)")
    add("--table", help="for a SpatialData store with several tables, the one to read")
    add("--layer", help="the layer with the counts, if not X")
    add("--use-raw", action="store_true", help="take the counts from raw")
    add("--scale", help="if the values cannot tell: counts, reads, linear, log1p, log2, log10 or sqrt")
    add("--spatial-key", help="the positions in obsm (default: spatial, or else X_spatial)")
    add("--no-spatial", action="store_const", const=None, dest="spatial_key", help="leave space out")
    add("--remove-spillover", action="store_true", help="first remove molecules that belong to neighbouring cells")
    add("--library-key", help="the column of obs that names sections")
    add("--batch-key", help="the column of obs that names samples")
    add("--rng", "--seed", type=int, help="the seed (default: 0)")
    add("--device", help="auto, cpu or cuda")
    add("--n-jobs", type=int, help="threads (default: all cores)")
