"""Saved models: arrays in safetensors, with the settings as JSON in its header."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from scimpeller._encoders.fit import FittedEncoder
from scimpeller._features.basis import Basis
from scimpeller._features.feature_map import FeatureMap
from scimpeller._features.gene_graph import GeneGraph
from scimpeller._files.atomic import replacing
from scimpeller._gene_model.model import GeneModel
from scimpeller._matrix.fingerprints import Fingerprints
from scimpeller._pipeline.methods import METHODS
from scimpeller._pipeline.model import FittedModel

FORMAT_VERSION = 2
_HEADER = "scimpeller"


def save_model(path: Path, fit: FittedModel, trained_on: Fingerprints, description: dict[str, Any]) -> None:
    basis, embedder = fit.feature_map.basis, fit.encoder
    arrays = {"lens.scale": fit.feature_map.scale, "profile": fit.profile}
    for prefix, part in (
        ("basis", vars(basis)),
        ("embedder", vars(embedder)),
        ("genes", vars(fit.genes)),
        ("trained_on", vars(trained_on)),
        ("network", embedder.weights),
    ):
        arrays |= {f"{prefix}.{name}": value for name, value in part.items() if isinstance(value, np.ndarray)}
    arrays = {name: np.ascontiguousarray(value) for name, value in arrays.items()}
    content = description | {
        "settings": vars(fit.settings),
        "n_own": basis.n_own,
        "typical_depth": basis.typical_depth,
        "gene_graph": vars(fit.feature_map.gene_graph),
    }
    text = json.dumps(content, default=np.generic.item)
    header = {_HEADER: text, "format_version": str(FORMAT_VERSION), "sha256": _digest(text, arrays)}
    with replacing(path) as temporary:
        temporary.write_bytes(save(arrays, metadata=header))


def load_model(path: Path) -> tuple[FittedModel, Fingerprints, dict[str, Any]]:
    try:
        with safe_open(path, framework="numpy") as file:
            header = file.metadata() or {}
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        version, text = int(header["format_version"]), header[_HEADER]
    except (SafetensorError, KeyError, ValueError) as error:
        raise ValueError(f"{path} is damaged, or is not a scimpeller model ({error}). Fit and save it again.") from None
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this one reads up to {FORMAT_VERSION}. Upgrade scimpeller."
        )
    if header.get("sha256") != _digest(text, arrays):
        raise ValueError(f"{path} is damaged: its checksum does not match. Fit and save it again.")

    if version == 1:  # it does not say which cells it was fitted to, and refines all genes alike
        arrays |= {"trained_on.keys": np.zeros(len(arrays["profile"])), "trained_on.cells": np.zeros(0)}
        arrays["genes.faint"] = np.zeros(len(arrays["profile"]), dtype=bool)

    def part(prefix: str) -> dict[str, Any]:
        return {
            name.removeprefix(f"{prefix}."): value for name, value in arrays.items() if name.startswith(f"{prefix}.")
        }

    content = json.loads(text)
    basis = Basis(n_own=content.pop("n_own"), typical_depth=content.pop("typical_depth"), **part("basis"))
    feature_map = FeatureMap(basis, arrays["lens.scale"], GeneGraph(**content.pop("gene_graph")))
    encoder, genes = FittedEncoder(part("network"), **part("embedder")), GeneModel(**part("genes"))
    if version == 1 and content["method"] == "gaegat":  # its network took the plain mean over the cell graph
        content["settings"] |= {"n_heads": 0, "graph_autoencoder": True, "width": 512}
    settings = METHODS[content["method"]](**content.pop("settings"))
    fit = FittedModel(settings, feature_map, encoder, genes, genes, arrays["profile"])
    return fit, Fingerprints(**part("trained_on")), content


def _digest(text: str, arrays: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(text.encode())
    for name in sorted(arrays):
        digest.update(f"{name}{arrays[name].shape}{arrays[name].dtype}".encode() + arrays[name].tobytes())
    return digest.hexdigest()
