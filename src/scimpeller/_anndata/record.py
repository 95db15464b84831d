"""What a run says about itself: its entry in `uns`, and a summary for the log."""

from typing import Any

import numpy as np
import pandas as pd

from scimpeller import __version__
from scimpeller._anndata import keys
from scimpeller._anndata.reading import Reading
from scimpeller._anndata.verdict import (
    bits_sentence,
    depth_sentence,
    genes_sentence,
    next_step,
    space_sentence,
    well_supported,
)
from scimpeller._pipeline.outcome import Outcome
from scimpeller._runtime.messages import logger

# In bits a molecule. The raw counts get the best of several blends, which wins this much by chance.
_WORSE_THAN_RAW = 0.002
_AFTER_SMOOTHING = "Next: plot one gene against another. This layer is smoothed on purpose, and scores lower for that."


def make_record(
    method: str, objective: str, params: dict[str, Any], reading: Reading, outcome: Outcome, cell_names: pd.Index
) -> dict[str, Any]:
    values, data = reading.values, reading.data
    names = np.asarray(values.source.var.index, dtype=object)[values.genes]
    params = params | {
        "spatial_key": reading.spatial_key,
        "library_key": reading.library_key,
        "batch_key": reading.batch_key,
    }
    spatial = "none" if data.spatial_graph is None else "built" if reading.new_spatial_graph else "stored"
    log_bases = values.scale.transform.log_bases
    record = {
        keys.WRITER: __version__,
        "method": method,
        "objective": objective,
        "params": params | {"gene_graph": vars(reading.gene_graph)},
        "input": {
            "source": values.source.name,
            "scale": values.scale.describe(),
            "log_base": float(np.exp(log_bases[0])) if log_bases else None,
            "held_out": "molecules" if data.has_counts and objective == "molecules" else "entries",
        },
        "graphs": {"spatial": spatial, "gene": "built" if data.fixed_gene_graph is None else "stored"},
        "predicted_genes": names[values.n_missing > 0],
        "probes": values.probes.to_record(cell_names, values.source.var.index),
        "loss": outcome.curve,
        **outcome.notes,
    }
    if (scores := outcome.scores) is not None and outcome.signal is not None:
        supported = well_supported(outcome.signal, scores.gene_gain, scores.gene_held)
        record["scores"] = {
            "times_deeper": outcome.times_deeper,
            "n_supported": int(supported.sum()),
            "bits": scores.gain,
            "raw_bits": scores.raw_gain,
            "n_held_out": scores.n_molecules,
            "optimistic": outcome.seen_before or data.fixed_gene_graph is not None,
            "n_genes": len(names),
            "n_flat": int((~outcome.signal).sum()),
        }
        record["fall_back"] = {"genes": names[scores.fall_back > 0], "weights": scores.fall_back[scores.fall_back > 0]}
    if outcome.clustering is not None:
        record["rounds"] = outcome.clustering.rounds
    return writable(record)


def log_summary(record: dict[str, Any], hint: str | None = None) -> None:
    logger.info(_summary(record) if hint is None else f"{_summary(record)}\n{hint}")
    scores = record.get("scores")
    if scores and not record["params"].get("smooth") and scores["bits"] < scores["raw_bits"] - _WORSE_THAN_RAW:
        logger.warning(
            f"The imputed layer does worse than the raw counts on held-out {record['input']['held_out']} "
            f"({scores['bits']:.3f} bits a molecule against {scores['raw_bits']:.3f}). Use the counts instead, and "
            f"check that the values really are {record['input']['scale']}."
        )


def _summary(record: dict[str, Any]) -> str:
    source = f"scimpeller read {record['input']['scale']} from {record['input']['source']}. {space_sentence(record)}"
    if "scores" not in record:
        return f"{source} This method has no molecule score and leaves no gene flat: see tl.evaluate."
    scores, n_supported = record["scores"], record["scores"]["n_supported"]
    verdict = f"{depth_sentence(record)} {bits_sentence(record)}"
    advice = _AFTER_SMOOTHING if record["params"].get("smooth") else next_step(scores, n_supported)
    return "\n".join([verdict, genes_sentence(scores, n_supported), source, advice])


def writable(value: Any) -> Any:
    """`uns` cannot be stored with tuples in it, and anndata before 0.12 cannot read a None, so those are left out."""
    if isinstance(value, dict):
        return {key: writable(item) for key, item in value.items() if item is not None}
    return list(value) if isinstance(value, tuple) else value
