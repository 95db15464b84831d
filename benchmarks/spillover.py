"""Removing spillover: in a staged tissue whose truth is known, in real tissue, and before predicting genes."""

from dataclasses import dataclass
from functools import partial
from itertools import permutations

import anndata
import numpy as np
import pandas as pd
import peers
from common import chosen, command, dense, imputed, load, report, shares, timed, totals
from reference import HiddenGenes, task_of
from scipy import sparse
from sklearn.neighbors import NearestNeighbors

import scimpeller as si

STAGED = ["zeisel", "pbmc_zheng_sorted", "kang_ifnb"]
REAL = ["merfish_hypothalamus", "merfish_lung_cancer", "starmap_visp"]


def cleaned(adata):
    return si.pp.remove_spillover(adata, copy=True, n_jobs=1)


METHODS = {
    "raw counts": peers.raw,
    "imputed": lambda adata: imputed(adata).layers["imputed"],
    "cleaned and imputed": lambda adata: imputed(cleaned(adata), layer="own").layers["imputed"],
    "resolVI": peers.resolvi,
}


def typed(adata):
    """Which cells have a label that 40 cells or more share."""
    size = adata.obs.groupby("label", observed=True)["label"].transform("size")
    return ((size >= 40) & (adata.obs["label"] != "Ambiguous")).to_numpy()


class Types:
    """Cells' types, numbered from the commonest; each type's mean shares; and the types that each cell touches."""

    def __init__(self, labels, xy, profiles):
        labels = pd.Series(np.asarray(labels, dtype=str))
        self.of = labels.value_counts().index.get_indexer(labels)
        self.means = pd.DataFrame(profiles).groupby(self.of).mean().to_numpy()
        nearest = NearestNeighbors(n_neighbors=4).fit(xy).kneighbors_graph()
        self.touches = nearest @ pd.get_dummies(self.of).to_numpy(float) > 0

    def level(self):
        """Cells x genes: a gene's level in the cell's type, over that in the type that has most of it."""
        return (self.means / self.means.max(0).clip(1e-12))[self.of]

    def foreign(self, values):
        """The mean share of a cell on genes that its type lacks."""
        return values[self.level() < 0.1].sum() / len(values)

    def contact(self, values):
        """How much more of a cell is on another type's markers if it touches that type."""
        total, n_cells = 0, 0
        for host, guest in permutations(range(len(self.means)), 2):
            markers, hosts = self.means[guest] > 8 * self.means[host], self.of == host
            groups = pd.Series(values[np.ix_(hosts, markers)].sum(1)).groupby(self.touches[hosts, guest])
            if len(groups) == 2 and groups.size().min() >= 20:
                total += groups.size()[True] * (groups.mean()[True] - groups.mean()[False])
                n_cells += groups.size()[True]
        return total / n_cells


def best_gain(molecules, guess, baseline):
    """Bits per molecule that `guess` gains over `baseline`, after the blend of the two that suits it best."""
    entries = molecules.nonzero()
    lift = guess[entries] / np.broadcast_to(baseline, guess.shape)[entries]
    parts = (0.3, 0.5, 0.7, 0.9, 0.97, 0.99, 0.999)
    return max(np.average(np.log2(1 + part * (lift - 1)), weights=molecules[entries]) for part in parts)


def panel_genes(cells, rng, n_genes=300):
    """Two thirds are the best markers of the types, and the others are drawn from well-expressed genes."""
    means = pd.DataFrame(shares(cells.X), columns=cells.var_names).groupby(cells.obs["label"].to_numpy()).mean()
    merit = means * np.log((means + 1e-5) / (means.mean() + 1e-5))
    markers = cells.var_names[(merit.rank(axis=1, ascending=False) <= 2 * n_genes / 3 / len(means)).any()]
    common = means.mean().sort_values(ascending=False).index[200:2000].difference(markers)
    return [*markers, *rng.choice(common, n_genes - len(markers), replace=False)]


@dataclass
class Staged:
    """Real dissociated cells, placed in a plane. Molecules scatter, and are given to the nearest segmented cell."""

    adata: anndata.AnnData  # X is what segmentation gives; layers["truth"] a second draw of each cell's own molecules
    truth: np.ndarray
    types: Types
    induced: np.ndarray  # genes that triple in the commonest type where it touches the second commonest
    misplaced: float

    @classmethod
    def of(cls, cells, seed, leaky=True, side=82, depth=250):
        rng, cells = np.random.default_rng(seed), cells[typed(cells)]
        cells = cells[:, panel_genes(cells, rng)]
        cells = cells[totals(cells.X) > 0]
        xy = np.column_stack(np.divmod(np.arange(side**2), side)) + rng.normal(0, 0.25, (side**2, 2))

        # Each of five wavy bands draws from the real cells with its own liking for each type.
        band = ((xy[:, 0] + 6 * np.sin(xy[:, 1] / 12)) * 5 // side).clip(0, 4)
        kind, source = pd.factorize(cells.obs["label"])[0], np.empty(len(xy), dtype=int)
        for number in range(5):
            chance = (rng.dirichlet(0.4 + 3 * np.bincount(kind) / len(kind)) / np.bincount(kind))[kind]
            source[band == number] = rng.choice(len(kind), np.sum(band == number), p=chance)
        truth, size = shares(cells.X)[source], np.sqrt(totals(cells.X))[source] * rng.lognormal(0, 0.3, len(xy))
        size /= np.median(size)

        # One cell in eight lies mostly outside the section. It is not segmented, but some of its molecules are seen.
        segmented = rng.random(len(xy)) > 1 / 8
        types = Types(kind[source][segmented], xy[segmented], truth[segmented])
        candidates = np.flatnonzero(types.means[0] > np.maximum(2 * types.means[1], 1e-3))
        induced = rng.permutation(candidates)[:8]
        truth[np.ix_(np.flatnonzero(segmented)[(types.of == 0) & types.touches[:, 1]], induced)] *= 3
        truth = shares(truth)
        expected = truth * (depth * size * np.where(segmented, 1, 0.4 * leaky))[:, None]

        # Most molecules stay near their cell's centre. A share, which differs by gene, lies far out in its processes.
        cell, gene = np.divmod(np.repeat(np.arange(truth.size), rng.poisson(expected).ravel()), cells.n_vars)
        far = rng.random(len(gene)) < rng.beta(1.5, 13, cells.n_vars)[gene]
        scatter = rng.normal(0, np.where(far, 2, 0.2 * size[cell] ** 0.3), (2, len(gene))).T
        places = xy[cell] + leaky * (scatter + rng.normal(0, 0.1, xy.shape)[cell])
        owner = NearestNeighbors(n_neighbors=1).fit(xy[segmented]).kneighbors(places)[1].ravel()
        shape = segmented.sum(), cells.n_vars
        counts = sparse.coo_matrix((np.ones(len(gene), dtype=np.float32), (owner, gene)), shape).tocsr()
        adata = anndata.AnnData(counts, var=cells.var[[]], obsm={"spatial": 10 * xy[segmented]})
        adata.layers["truth"] = rng.poisson(expected[segmented])
        return cls(adata, truth[segmented], types, induced, np.mean(np.flatnonzero(segmented)[owner] != cell))

    def effect(self, values):
        """The log fold change of the induced genes with contact."""
        hosts = self.types.of == 0
        level, touching = values[np.ix_(hosts, self.induced)].sum(1), self.types.touches[hosts, 1]
        return np.log(level[touching].mean() / level[~touching].mean())

    def scores(self, answer):
        found, own = shares(answer), self.adata.layers["truth"]
        return {
            "foreign": self.types.foreign(found - self.truth),
            "contact": self.types.contact(found - self.truth),
            "effect_kept": self.effect(found) / self.effect(self.truth),
            "bits": best_gain(own, found, own.sum(0) / own.sum()),
        }


def blind(adata):
    return anndata.AnnData(adata.X.astype(np.float32), obsm={"spatial": adata.obsm["spatial"]})


def staged(seeds, leaky=True):
    rows = []
    METHODS["cleaned and imputed"](si.datasets.tissue(spillover=0.2))  # so that loading and compiling are not timed
    for name in chosen(STAGED):
        for seed in seeds:
            tissue = Staged.of(load(name), seed, leaky)
            removed = 1 - cleaned(blind(tissue.adata)).layers["own"].sum() / tissue.adata.X.sum()
            for method in chosen(METHODS, peers.SLOW):
                answer, seconds = timed(METHODS[method], blind(tissue.adata))
                rows.append({"data": name, "method": method, **tissue.scores(answer), "cpu_s": seconds})
                rows[-1] |= {"misplaced": tissue.misplaced} | ({"removed": removed} if "cleaned" in method else {})
    report("spillover_staged" if leaky else "spillover_none", rows, ["data", "method"])


def none(seeds):
    staged(seeds, leaky=False)


def real(seeds):
    """There is no truth, so held-out molecules of a type's own genes show whether cleaning took too much."""
    rows = []
    for name in chosen(REAL):
        adata = load(name)
        adata = adata[totals(adata.X) >= 20].copy()
        known = typed(adata)
        types = Types(adata.obs["label"][known], adata.obsm["spatial"][known], shares(adata.X)[known])
        own = types.level() > 0.5
        for seed in seeds:
            held = np.random.default_rng(seed).binomial(dense(adata.X).astype(int), 0.2)
            shown = blind(anndata.AnnData(sparse.csr_matrix(dense(adata.X) - held), obsm=dict(adata.obsm)))
            for method in chosen(METHODS, peers.SLOW):
                found = shares(METHODS[method](shown))[known]
                rows.append({"data": name, "method": method, "foreign": types.foreign(found)})
                rows[-1]["contact"] = types.contact(found)
                rows[-1]["own_bits"] = best_gain(
                    held[known] * own, shares(found * own), shares(types.means[types.of] * own)
                )
    report("spillover_real", rows, ["data", "method"])


def markers(seeds):
    """Slc17a7 marks neurons and Aqp4 astrocytes. A cell's type is the class whose other markers fill most of it."""
    classes = {
        "Slc17a7": ["Neurod6", "Nrn1", "Rab3b", "Satb2", "Epha4"],
        "Aqp4": ["Gfap", "Slc39a12", "Acsbg1", "Ntsr2", "Rfx4"],
    }
    rows, adata = [], load("xenium_brain")
    for seed in seeds:
        result = si.pp.remove_spillover(adata, copy=True, rng=seed, n_jobs=1)
        before = result.to_df()
        for method, counts in (("raw counts", before), ("cleaned", result.to_df("own"))):
            rows.append({"method": method, "molecules": counts.to_numpy().sum() / before.to_numpy().sum()})
            rows[-1]["cells with both"] = (counts[list(classes)] >= 2).all(axis=1).mean()
            for gene, others in classes.items():
                part = before[others].sum(axis=1) / before.sum(axis=1)
                own = counts[part >= part.quantile(0.9)]
                rows[-1][f"share of {gene} in its type"] = own[gene].sum() / own.to_numpy().sum()
    report("spillover_markers", rows, ["method"])


def staged_task(name, seed):
    """Half of the cells are staged, and the other half is the reference."""
    cells = load(name)
    task = HiddenGenes.draw(Staged.of(cells[::2], seed).adata, cells[1::2], seed)
    for side in (task.panel, task.hidden):
        side.layers["clean"] = side.layers.pop("truth")
    return task


def real_task(name, seed):
    """The hidden genes have no truth. The nearest thing is a cleaning of all genes, which only the judge sees."""
    task = task_of(name, seed)
    whole = anndata.concat([task.panel, task.hidden], axis=1)
    whole.obsm["spatial"] = task.panel.obsm["spatial"]
    whole = cleaned(whole)
    for side in (task.panel, task.hidden):
        side.layers["clean"] = whole[:, side.var_names].layers["own"].copy()
    return task


def prediction(seeds):
    """The hidden genes' counts hold spillover too, and reward a prediction that repeats it. So there are two judges."""
    rows, makers = [], {name: partial(staged_task, name) for name in STAGED}
    makers |= {name: partial(real_task, name) for name in ("xenium_brain", "merfish_hypothalamus")}
    for name in chosen(makers):
        for seed in seeds:
            task = makers[name](seed)
            si.pp.remove_spillover(task.panel, n_jobs=1)
            for method, layer in (("from observed counts", None), ("from cleaned counts", "own")):
                found = task.predicted(layer=layer).X / totals(task.panel.to_df(layer).to_numpy())[:, None].clip(1)
                rows.append({"data": name, "method": method})
                for judge, key in (("observed", None), ("clean", "clean")):
                    r, bits = task.scores(found * np.median(totals(task.panel.X)), key)
                    rows[-1] |= {f"r, {judge}": r.mean(), f"bits, {judge}": bits.mean()}
    report("spillover_prediction", rows, ["data", "method"], digits=3)


if __name__ == "__main__":
    command(__doc__, [staged, none, real, markers, prediction], repeats=1)
