"""Telling genes from the antibodies, controls and blanks that share their matrix."""

import re

import numpy as np
import pandas as pd

from scimpeller._anndata import keys

# Feature types that 10x, imaging vendors and converters use for what is not a gene.
_OTHER_TYPE = re.compile(
    r"antibod|antigen|crispr|guide|multiplex|hash|custom|peak|atac|control|blank|negative|negpr|false.?code|codeword"
    r"|spike|^(adt|hto|cmo|ab|prot|protein|protein expression|surface protein)$",
    re.IGNORECASE,
)
# How MERSCOPE, CosMx and Xenium name their controls. R turns the separator into a dot or a dash.
_CONTROL_NAME = re.compile(
    r"(blank|negprb|negative|systemcontrol|falsecode|(unassigned|deprecated)codeword|intergenic.region)[-_. ]?\d+$"
    r"|(negcontrol(probe|codeword)|antisense)[-_.]",
    re.IGNORECASE,
)


def is_control_name(names: pd.Index) -> np.ndarray:
    return np.array([bool(_CONTROL_NAME.match(str(name))) for name in names], dtype=bool)


def is_gene(var: pd.DataFrame) -> np.ndarray:
    """All but antibodies, controls and the like, unless there is nothing else. Biotypes are genes."""
    other = is_control_name(var.index)
    if keys.FEATURE_TYPES in var:
        other |= np.array([bool(_OTHER_TYPE.search(str(kind))) for kind in var[keys.FEATURE_TYPES]], dtype=bool)
    return other if other.all() else ~other
