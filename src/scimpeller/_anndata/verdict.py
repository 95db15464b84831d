"""What a run's scores mean, in the words that the summary and the report share."""

from typing import Any

import numpy as np

from scimpeller._gene_model.equivalent_depth import LEAST_GAIN, MOST_TIMES_DEEPER

# If a gene's pattern predicts nothing, its held-out molecules favour it so strongly at most one time in 20.
_LEAST_ODDS = 20
_LEAST_HELD_OUT = 10
# Less than this is within the error of the depth figure.
_WORTHWHILE = 1.2


def well_supported(signal: Any, gain: Any, held_out: Any) -> np.ndarray:
    """Whether each gene has signal, and enough held-out molecules that clearly favour its pattern over a flat one."""
    bits = np.asarray(gain) * np.asarray(held_out)
    return np.asarray(signal, dtype=bool) & (np.asarray(held_out) >= _LEAST_HELD_OUT) & (bits >= np.log2(_LEAST_ODDS))


def depth_sentence(record: dict[str, Any]) -> str:
    scores = record["scores"]
    times = scores.get("times_deeper")
    caveat = " (optimistic: the model or the stored gene graph has seen these cells)" if scores["optimistic"] else ""
    if scores["bits"] < LEAST_GAIN:
        return "Imputation found next to nothing that tells these cells apart."
    if times is None:
        return f"How much deeper sequencing would do as well was not measured{_why_not(record)}{caveat}."
    if times < _WORTHWHILE:
        return "Imputation did little or no better than the raw counts."
    if np.isinf(times):
        return f"Imputation did as well as sequencing more than {MOST_TIMES_DEEPER:.0f} times deeper{caveat}."
    rounded = f"{times:.2g}" if times < 3 else f"{times:.0f}"  # more digits would claim more than is known
    return f"Imputation did as well as sequencing about {rounded} times deeper{caveat}."


def _why_not(record: dict[str, Any]) -> str:
    if record["input"]["held_out"] != "molecules":
        return ": these values hold no molecules"
    # A stored result without a count of well supported genes was made without the depth figure too.
    return ": there are too few molecules" if "n_supported" in record["scores"] else " for this stored result"


def bits_sentence(record: dict[str, Any]) -> str:
    scores = record["scores"]
    return (
        f"On held-out {record['input']['held_out']} it gains {scores['bits']:.3f} bits a molecule, and the raw counts "
        f"gain {scores['raw_bits']:.3f}."
    )


def genes_sentence(scores: dict[str, Any], n_supported: int) -> str:
    n_weak = scores["n_genes"] - scores["n_flat"] - n_supported
    return (
        f"{n_supported:,} genes are well supported, {n_weak:,} have weak support, and {scores['n_flat']:,} of "
        f"{scores['n_genes']:,} were left flat."
    )


def space_sentence(record: dict[str, Any]) -> str:
    if record["graphs"]["spatial"] == "none":
        return "Space was not used."
    return f"Space was used, from obsm[{record['params']['spatial_key']!r}]."


def next_step(scores: dict[str, Any], n_supported: int) -> str:
    if not n_supported or scores["bits"] <= scores["raw_bits"] or scores.get("times_deeper", np.inf) < _WORTHWHILE:
        return "Next: keep to the raw counts for this data."
    return "Next: draw well supported genes with si.pl.compare, and run statistical tests on the raw counts."
