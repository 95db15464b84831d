"""Prediction on a device: the gene head and the refinement for all cells and a few genes."""

import torch
from torch.nn.functional import embedding_bag

from scimpeller._gene_model.link import LOG_RATE_LIMIT, SHARE_RANGE
from scimpeller._gene_model.refinement.rings import ALIKE, BURST, N_RINGS, OWN


def refined_shares(
    counts: torch.Tensor,
    coefficients: torch.Tensor,
    bend: torch.Tensor,
    knot: torch.Tensor,
    factors: torch.Tensor,
    weights: torch.Tensor,
    raw: torch.Tensor,
    *,
    with_evidence: bool,
    embedding: torch.Tensor,
    depth: torch.Tensor,
    stratum: torch.Tensor,
    indptr: torch.Tensor,
    indices: torch.Tensor,
) -> list[torch.Tensor]:
    """What `bent_rates` and `refine` do on the CPU."""
    score, limit, depth = embedding @ coefficients, float(LOG_RATE_LIMIT), depth[:, None]
    shares = (score + bend * (score - knot).clamp_max(0)).clamp_(-limit, limit).exp_()
    shares.mul_(factors[stratum]).clamp_(*SHARE_RANGE)
    observed, expected = counts.nan_to_num(), shares * depth * ~counts.isnan()

    def total(values: torch.Tensor) -> torch.Tensor:
        rings = embedding_bag(indices, values, indptr, mode="sum", include_last_offset=True)
        return 1 + weights[OWN] * values + rings.view(len(values), N_RINGS, -1).mul_(weights[ALIKE:]).sum(1)

    evidence, own, seen = total(observed), torch.where(depth > 0, observed / depth, 0), expected > 0
    refined = (shares * evidence + weights[BURST] * own) / (total(expected) + weights[BURST] * seen)
    return [refined + seen * raw * (own - refined), evidence][: 1 + with_evidence]
