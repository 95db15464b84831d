"""Agreement of an embedding with known labels."""

import numpy as np
from sklearn import metrics
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.mixture import GaussianMixture

_AGREEMENTS = {
    "ari": metrics.adjusted_rand_score,
    "ami": metrics.adjusted_mutual_info_score,
    "nmi": metrics.normalized_mutual_info_score,
    "completeness": metrics.completeness_score,
    "homogeneity": metrics.homogeneity_score,
    "v_measure": metrics.v_measure_score,
    "fowlkes_mallows": metrics.fowlkes_mallows_score,
}
_N_COMPONENTS = 20
_N_MIXTURES = 5  # from different starts, since one fit is luck
_MAX_CELLS = 20_000


def agreement(labels: np.ndarray, clusters: np.ndarray) -> dict[str, float]:
    return {name: float(metric(labels, clusters)) for name, metric in _AGREEMENTS.items()}


def label_scores(points: np.ndarray, labels: np.ndarray, seed: int) -> dict[str, float]:
    """Agreement, as the mean over Gaussian mixtures with one covariance and the true number of groups; and separation.

    Cells labelled -1 are left out.
    """
    known = np.sort(np.random.default_rng(seed).permutation(np.flatnonzero(labels >= 0))[:_MAX_CELLS])
    points, labels = _reduced(points)[known], labels[known]
    mixtures = (
        GaussianMixture(len(np.unique(labels)), covariance_type="tied", random_state=s) for s in range(_N_MIXTURES)
    )
    found = [agreement(labels, mixture.fit_predict(points)) for mixture in mixtures]
    return {name: float(np.mean([scores[name] for scores in found])) for name in _AGREEMENTS} | {
        "silhouette": float(
            metrics.silhouette_score(points, labels, sample_size=min(len(points), 5000), random_state=0)
        ),
        "davies_bouldin": float(metrics.davies_bouldin_score(points, labels)),
    }


def rough_groups(points: np.ndarray) -> np.ndarray:
    """Groups to look for markers of, where there are no labels."""
    return KMeans(int(np.clip(len(points) // 50, 2, 10)), n_init=1, random_state=0).fit_predict(points)


def _reduced(points: np.ndarray) -> np.ndarray:
    return PCA(min(_N_COMPONENTS, *points.shape), random_state=0).fit_transform(points).astype(float)
