"""scanpy's dot plot, for a layer in which every cell expresses every gene."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
from anndata import AnnData

from scimpeller._anndata.stored import gene_names, observed_and_imputed
from scimpeller.pl._canvas import Save, finish, groups_and_colours


def dotplot(
    adata: AnnData,
    *,
    genes: str | Sequence[str] | Mapping[str, Sequence[str]],
    groupby: str,
    gene_symbols: str | None = None,
    key: str = "imputed",
    ax: Any = None,
    show: bool | None = None,
    save: Save = None,
    **options: Any,
) -> Any:
    """Draw :func:`scanpy.pl.dotplot` with the share of cells from the observed values and the colour from the imputed.

    Reads ``layers[key]`` and the values that it was made from. Writes nothing.

    Parameters
    ----------
    genes
        Names, or groups of names under a label each.
    gene_symbols
        A column of ``var``, such as one of symbols, by which genes are named instead of ``var_names``.
    options
        Passed to scanpy.
    save
        A path to save the picture to, such as ``"figure.png"`` or ``"figure.pdf"``.

    Examples
    --------
    >>> import scimpeller as si
    >>> adata = si.datasets.cells(n_cells=300, n_genes=100)
    >>> si.tl.impute(adata)
    >>> "mainplot_ax" in si.pl.dotplot(adata, genes=["gene0", "gene1"], groupby="cell_type", show=False)
    True
    """
    import scanpy as sc

    genes = [genes] if isinstance(genes, str) else genes
    listed = (
        [gene for part in genes.values() for gene in ([part] if isinstance(part, str) else part)]
        if isinstance(genes, Mapping)
        else list(genes)
    )
    names = list(dict.fromkeys(listed))
    observed, imputed = observed_and_imputed(adata, gene_names(adata, names, gene_symbols), key)
    groups = groups_and_colours(adata, "groupby", groupby)[0].remove_unused_categories()
    groups = groups.rename_categories(groups.categories.astype(str))
    detected = (
        pd.DataFrame(observed, columns=names).clip(upper=0).add(observed > 0).groupby(groups, observed=True).mean()
    )
    table = AnnData(
        imputed,
        obs=pd.DataFrame({groupby: groups}, index=pd.RangeIndex(len(groups)).astype(str)),
        var=pd.DataFrame(index=names),
    )
    options = {"colorbar_title": "Mean imputed\nexpression", "size_title": "Cells with a\ncount (%)"} | options
    axes = sc.pl.dotplot(table, genes, groupby, dot_size_df=detected[listed].fillna(0), ax=ax, show=False, **options)
    return finish(axes, show, save)
