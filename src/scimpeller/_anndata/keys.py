"""Every AnnData key that the package reads or writes."""

from dataclasses import dataclass

from anndata import AnnData

SPATIAL = "spatial"
FEATURE_TYPES = "feature_types"
LOG1P = "log1p"
SPATIALDATA = "spatialdata_attrs"
WRITER = "scimpeller_version"


@dataclass(frozen=True)
class GraphKeys:
    """A graph, laid out as squidpy and scanpy do."""

    prefix: str

    @property
    def connectivities(self) -> str:
        return f"{self.prefix}_connectivities"

    @property
    def distances(self) -> str:
        return f"{self.prefix}_distances"

    @property
    def neighbors(self) -> str:
        return f"{self.prefix}_neighbors"


GENE_GRAPH = GraphKeys("gene")


class ResultKeys:
    """The keys of one result."""

    def __init__(self, key: str) -> None:
        check_key(key)
        self.main, self.sd = key, f"{key}_sd"
        self.gain, self.signal, self.cluster = f"{key}_gain", f"{key}_signal", f"{key}_cluster"
        self.embedding, self.niche, self.graph_embedding = f"X_{key}", f"X_{key}_niche", f"X_{key}_graph"
        self.attention, self.held_out = f"{key}_attention", f"{key}_held_out"
        self.supported, self.molecules = f"{key}_supported", f"{key}_molecules"

    def written(self, *, scores: bool, clusters: bool, sd: bool, spatial: bool) -> list[tuple[str, str]]:
        """The slots and keys of a result with these parts."""
        places = [("layers", self.main), ("obsm", self.embedding), ("uns", self.main)]
        if scores:
            places += [("obs", self.gain), ("obs", self.held_out)]
            places += [("var", self.gain), ("var", self.held_out), ("var", self.signal)]
            places += [("var", self.supported), ("var", self.molecules)]
        if scores and spatial:
            places.append(("obsm", self.niche))
        if clusters:
            places += [("obs", self.cluster), ("obsm", self.graph_embedding), ("obsp", self.attention)]
        if sd:
            places.append(("layers", self.sd))
        return places

    def owned(self, adata: AnnData) -> list[tuple[str, str]]:
        """What an earlier run wrote, by its record."""
        if not is_result(adata, self.main):
            return []
        record = adata.uns[self.main]
        places = self.written(
            scores="scores" in record,
            clusters="rounds" in record,
            sd=bool(record["params"]["uncertainty"]),
            spatial=record["graphs"]["spatial"] != "none",
        )
        if "n_supported" not in record.get("scores", {}):  # 0.1.0 wrote neither column
            return [(slot, key) for slot, key in places if key not in (self.supported, self.molecules)]
        return places


def is_result(adata: AnnData, key: str | None) -> bool:
    """Whether this package wrote a result under `key`."""
    entry = adata.uns.get(key)
    return hasattr(entry, "keys") and WRITER in entry


def missing_key(argument: str, key: object, slot: str, available: object) -> KeyError:
    names = [name for name in available if name is not None]  # type: ignore[attr-defined]
    return KeyError(f"{argument}={key!r} is not in adata.{slot}. Choose one of {names[:30]}.")


# Of tl.predict_genes.
PREDICTED = "predicted"
MEASURED = "measured"
EXPECTED_R = "expected_r"
REFERENCE_MATCH = "reference_match"
REFERENCE_LACKS = "reference_lacks"
PREDICTED_LABEL = "predicted_label"
LABEL_PROBABILITY = "predicted_label_probability"
LABEL_PROBABILITIES = "predicted_label_probabilities"

# Of tl.spatial_genes, tl.coexpression and tl.domains.
ANSWERED_BY = "scimpeller_function"
PASSING_RESULT = "imputed_for_domains"  # of an imputation that is not kept


class SpatialGeneKeys:
    """The keys of one test for spatial genes."""

    def __init__(self, key: str) -> None:
        check_key(key)
        self.q, self.effect, self.evidence = f"{key}_q", f"{key}_effect", f"{key}_evidence"
        self.record = f"{key}_genes"
        self.columns = [("var", name) for name in (self.q, self.effect, self.evidence)]


class DomainKeys:
    """The keys of one division into domains."""

    def __init__(self, key: str) -> None:
        check_key(key)
        self.main, self.probability = key, f"{key}_probability"
        self.columns = [("obs", self.main), ("obs", self.probability)]


def check_key(key: str) -> None:
    if not isinstance(key, str) or not key or "/" in key:
        raise ValueError(f"key_added must be a non-empty string without '/', not {key!r}.")


class SpilloverKeys:
    """The keys of one result of `pp.remove_spillover`."""

    def __init__(self, key: str) -> None:
        self.layer, self.share, self.record = ResultKeys(key).main, f"{key}_share", f"{key}_spillover"


def is_cleaned(adata: AnnData, layer: str | None) -> bool:
    """Whether `pp.remove_spillover` wrote `layer`."""
    return is_result(adata, SpilloverKeys(layer).record) if layer and "/" not in layer else False
