"""Other packages, at their default settings. Each function takes raw counts, and returns cells x genes, not logged."""

import numpy as np
import scanpy as sc
from common import dense, logged, section_key, shares, silence, totals
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.neighbors import NearestNeighbors

# These take from minutes to an hour for each data set, so they run only when --only names them.
SLOW = ("scVI", "gimVI", "resolVI")


def raw(adata):
    return dense(adata.X)


def magic(adata):
    """On the square roots of normalised counts, as its documentation advises."""
    from magic import MAGIC

    roots = np.sqrt(shares(adata.X) * np.median(totals(adata.X)))
    return np.square(MAGIC(random_state=0, verbose=False).fit_transform(roots, genes="all_genes"))


def alra(adata):
    """The Python port, which drops cells and genes without counts."""
    from halra import halra

    table = halra(logged(adata, 1e4), verbose=False).to_df()
    return np.expm1(table.reindex(index=adata.obs_names, columns=adata.var_names, fill_value=0).to_numpy())


def scvi(adata):
    from scvi.model import SCVI

    SCVI.setup_anndata(adata, batch_key=section_key(adata))
    model = SCVI(adata)
    model.train()
    return model.get_normalized_expression(n_samples=10).to_numpy()


def neighbour_average(adata):
    """Not a package: a blend of each cell with pools of its neighbours, weighted to predict a tenth of the counts."""
    counts = sparse.csr_array(adata.X)
    aside = counts.copy()
    aside.data = np.random.default_rng(0).binomial(counts.data.astype(int), 0.1).astype(counts.dtype)
    aside.eliminate_zeros()
    rest, entries = counts - aside, aside.nonzero()
    likelihood = np.column_stack([(pool @ rest).toarray()[entries] for pool in _pools(adata, rest)])
    average = (totals(rest, 0) + 1)[entries[1]] / rest.sum()
    weights = np.full(likelihood.shape[1], 1 / likelihood.shape[1], dtype=np.float32)
    for _ in range(50):  # expectation-maximisation
        weights *= (aside.data / (likelihood @ weights + 0.01 * average)).astype(np.float32) @ likelihood
        weights /= weights.sum()
    return sum(weight * pool for weight, pool in zip(weights, _pools(adata, counts))) @ counts.toarray()


def _pools(adata, counts):
    """Cells x cells matrices that turn counts into the shares of: a cell, cells like it, and cells around it."""
    components = PCA(30, random_state=0).fit_transform(np.sqrt(shares(counts)))
    searches = [(components[:, :width], size) for width in (10, 30) for size in (15, 50, 150)]
    if "spatial" in adata.obsm:
        xy = np.asarray(adata.obsm["spatial"], dtype=float)
        apart = adata.obs["section"].cat.codes.to_numpy() * 3 * np.ptp(xy) if section_key(adata) else np.zeros(len(xy))
        searches += [(np.column_stack([xy, apart]), size) for size in (6, 18)]
    graphs = [NearestNeighbors(n_neighbors=size).fit(points).kneighbors_graph() for points, size in searches]
    for graph in (sparse.eye_array(adata.n_obs), *graphs):
        yield sparse.csr_array(sparse.diags_array(1 / np.maximum(graph @ totals(counts), 1)) @ graph, dtype=np.float32)


def spage(panel, reference, genes):
    from tissue.SpaGE.main import SpaGE

    n_vectors = min(panel.var_names.isin(reference.var_names).sum() - 1, 50)
    return np.expm1(SpaGE(logged(panel).to_df(), logged(reference).to_df(), n_vectors, genes).to_numpy(dtype=float))


def tangram(panel, reference, genes):
    """In its mode for clusters, which are Leiden's at a resolution of 2."""
    import tangram as tg

    clustered, reference, panel = logged(reference), reference.copy(), panel.copy()
    sc.pp.neighbors(clustered, transformer="sklearn")
    sc.tl.leiden(clustered, resolution=2, flavor="igraph", n_iterations=2)
    reference.obs["cluster"] = clustered.obs["leiden"]
    sc.pp.normalize_total(reference)
    with silence():
        tg.pp_adatas(reference, panel, gene_to_lowercase=False)
        mapping = tg.map_cells_to_space(reference, panel, mode="clusters", cluster_label="cluster", random_state=1)
        return tg.project_genes(mapping, reference, cluster_label="cluster").to_df()[[g.lower() for g in genes]].values


def gimvi(panel, reference, genes):
    from scvi.external import GIMVI

    sides = reference.copy(), panel[:, panel.var_names.isin(reference.var_names)].copy()
    for side in sides:
        GIMVI.setup_anndata(side)
    model = GIMVI(*sides)
    model.train()
    return model.get_imputed_values()[1][:, reference.var_names.get_indexer(genes)]


def resolvi(adata):
    from scvi.external import RESOLVI

    adata = adata.copy()
    adata.obsm["X_spatial"] = adata.obsm["spatial"]
    RESOLVI.setup_anndata(adata)
    model = RESOLVI(adata)
    model.train()
    return model.get_normalized_expression(n_samples=10).to_numpy()
