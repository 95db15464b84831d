"""Refinement: each rate times `(1 + sum w * observed) / (1 + sum w * expected)` over a cell and its neighbours.

There are five terms, each with a weight per gene. The cell's own count enters twice: for variation that grows with
the square of the rate, and (divided by the expected count) for variation that grows with the rate, such as bursts.
"""

import numpy as np
from scipy import sparse

from scimpeller._gene_model.refinement.rings import ALIKE, BURST, N_RINGS, OWN, Rings
from scimpeller._runtime.jit import kernel
from scimpeller._runtime.lanes import WIDTH, aligned, below, broadcast, load, padded, prefetch, store
from scimpeller._runtime.products import AHEAD, plain
from scimpeller._runtime.workers import spans


def refine(
    shares: np.ndarray,
    counts: sparse.csc_array,
    depth: np.ndarray,
    rings: Rings,
    weights: np.ndarray,
    raw: np.ndarray,
    evidence: np.ndarray | None = None,
) -> None:
    """Refine `shares` in place, then blend in each gene's part `raw` of the observed share.

    `weights` is terms x genes. `evidence` gets the numerator, which is the gamma posterior's shape over the prior's.
    """
    width = WIDTH if shares.shape[1] <= WIDTH else 2 * WIDTH
    pairs, total = aligned(len(shares), 2 * width), aligned(1, 2 * width)[0]
    indptr, indices, data = plain(counts)
    evidence = shares[:0] if evidence is None else evidence
    for genes in spans(shares.shape[1], width):
        _pair_up(indptr[genes.start : genes.stop + 1], indices, data, shares, genes.start, depth, pairs)
        tile, parts = padded(weights[:, genes], width), raw[genes].copy()
        _refine(pairs, depth, rings.indptr, rings.indices, tile, parts, genes.start, total, shares, evidence)


@kernel
def _pair_up(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    shares: np.ndarray,
    first: int,
    depth: np.ndarray,
    pairs: np.ndarray,
) -> None:
    """A cell's observed counts, then its expected ones, in one row, so that a neighbour costs one read."""
    n_genes, width = len(indptr) - 1, pairs.shape[1] // 2
    for cell in range(len(shares)):
        for j in range(0, 2 * width, WIDTH):
            store(pairs, 2 * width * cell + j, broadcast(0))
        own, expected, size = shares[cell, first:], pairs[cell, width:], depth[cell]
        for gene in range(n_genes):
            expected[gene] = own[gene] * size
    for gene in range(n_genes):
        for entry in range(indptr[gene], indptr[gene + 1]):
            if data[entry] >= 0:
                pairs[indices[entry], gene] = data[entry]
            else:
                pairs[indices[entry], width + gene] = 0


@kernel
def _refine(
    pairs: np.ndarray,
    depth: np.ndarray,
    indptr: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray,
    raw: np.ndarray,
    first: int,
    total: np.ndarray,
    shares: np.ndarray,
    evidence: np.ndarray,
) -> None:
    """Up to 32 genes from `first`: a and b sum what was observed, c and d what was expected."""
    width, one, zero = weights.shape[1], np.float32(1), np.float32(0)
    j, k, m = width - WIDTH, width, 2 * width - WIDTH
    for cell in range(len(shares)):
        at, left, right = 2 * width * cell, load(weights, OWN * width), load(weights, OWN * width + j)
        a, b = broadcast(1) + left * load(pairs, at), broadcast(1) + right * load(pairs, at + j)
        c, d = broadcast(1) + left * load(pairs, at + k), broadcast(1) + right * load(pairs, at + m)
        for ring in range(N_RINGS):
            left, right = load(weights, (ALIKE + ring) * width), load(weights, (ALIKE + ring) * width + j)
            if not below(broadcast(0), left + right):
                continue
            for entry in range(indptr[N_RINGS * cell + ring], indptr[N_RINGS * cell + ring + 1]):
                soon = 2 * width * indices[np.uint64(min(entry + AHEAD, len(indices) - 1))]
                for offset in (0, j, k, m):
                    prefetch(pairs, soon + offset)
                at = 2 * width * indices[np.uint64(entry)]
                a, b = a + left * load(pairs, at), b + right * load(pairs, at + j)
                c, d = c + left * load(pairs, at + k), d + right * load(pairs, at + m)
        store(total, 0, a)
        store(total, j, b)
        store(total, k, c)
        store(total, m, d)
        per_depth = one / depth[cell] if depth[cell] > 0 else zero
        out, expected, beneath = shares[cell, first:], pairs[cell, width:], total[width:]
        for gene in range(len(raw)):
            seen, own = (one if expected[gene] > 0 else zero), pairs[cell, gene] * per_depth
            refined = out[gene] * total[gene] + weights[BURST, gene] * own
            refined /= beneath[gene] + weights[BURST, gene] * seen
            out[gene] = refined + seen * raw[gene] * (own - refined)
        for gene in range(len(raw) if len(evidence) else 0):
            evidence[cell, first + gene] = total[gene]
