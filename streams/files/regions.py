"""A map of regions, from an edge list, a table of regions, GeoJSON, or changes written as JSON."""

import json
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
from pydantic import ValidationError

from gridwarden.events.base import describe
from gridwarden.events.errors import InputError
from gridwarden.events.regions import MOST_REGIONS, Region, RegionChange
from gridwarden.streams.files.names import listing, named
from gridwarden.streams.files.options import FileOptions
from gridwarden.streams.files.reader import read_table
from gridwarden.streams.files.sheet import as_text
from gridwarden.streams.topics import REGIONS

MOST_JSON_BYTES = 256 * 2**20
# Of the map's width. Borders that were digitised apart rarely meet to the last decimal.
_TOUCHING_WITHIN = 1e-6
_OUTLINE_TOLERANCES = 1 / 2000, 1 / 500, 1 / 100
_NAMES = {
    "region": ("region", "name", "regionname", "regionid", "municipality", "district", "id"),
    "population": ("population", "pop"),
    "timezone": ("timezone", "tz"),
}
_END_OF_EDGE = re.compile(
    r"(region|node|name|id|municipality|district)?"
    r"(from|to|source|target|src|dst|[abuv12]|(?P<neighbour>neighbou?r|adjacent))(region|id)?"
)
_CHANGES = {"regions", "remove_regions", "edges", "remove_edges"}


def read_regions(paths: Iterable[str | Path], options: FileOptions) -> list[RegionChange]:
    """One change for each map, in the order given. A file with any fault is refused whole.

    `--map` may name the columns or properties for `region`, `population` and `timezone`.
    """
    changes = []
    for path in paths:
        as_json = Path(path).suffix.lower() in (".geojson", ".json", ".jsonl", ".ndjson")
        documents = _documents(Path(path)) if as_json else []
        first = documents[0] if documents and isinstance(documents[0], dict) else {}
        geographic = first.get("type") in ("FeatureCollection", "Feature")
        tabular = not (geographic or _CHANGES & first.keys())
        table = read_table(path, replace(options, columns={})) if tabular else None
        try:
            if table is not None:
                documents = [_from_table(table, options)]
            elif geographic:
                documents = [_from_geojson(documents, options)]
            changes += [RegionChange.model_validate(document) for document in documents]
        except ValidationError as error:
            raise InputError(f"{path}: {describe(error)}") from error
        except InputError as error:
            raise InputError(f"{path}: {error}") from error
    return changes


def _documents(path: Path) -> list[Any]:
    try:
        if path.stat().st_size > MOST_JSON_BYTES:
            raise InputError(f"is over {MOST_JSON_BYTES >> 20} MiB; simplify its polygons")
        content = path.read_bytes()
        if path.suffix.lower() in (".jsonl", ".ndjson"):
            return [json.loads(line) for line in content.splitlines() if line.strip()]
        document = json.loads(content)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: cannot be read as JSON: {error}") from error
    return document if isinstance(document, list) else [document]


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _find(field: str, names: Sequence[str], options: FileOptions) -> str | None:
    asked = [column for column, to in options.columns.items() if to == field]
    mapped = [name for name in names for column in asked if named(column, name)]
    usual = [name for key in _NAMES[field] for name in names if _key(name) == key]
    return next(iter(mapped + usual), None)


def _from_table(table: pa.Table, options: FileOptions) -> dict[str, Any]:
    names = table.column_names
    if not table.num_rows:
        raise InputError("has no rows below its header")
    found = {field: _find(field, names, options) for field in _NAMES}
    described = found["population"] or found["timezone"]
    ends = {name: match for name in names if (match := _END_OF_EDGE.fullmatch(_key(name)))}
    if len(ends) == 2 and not described:
        return _from_edges(_pairs(table.select(list(ends))))
    if found["region"] and (others := [name for name in ends if ends[name]["neighbour"]]):
        if described:
            raise InputError("has both neighbours and facts of regions; give them as two files")
        return _from_edges(
            [p for name in others for p in _pairs(table.select([found["region"], name]))]
        )
    if len(names) == 2 and not described:
        pairs = _pairs(table)
        if set(names).isdisjoint(end for pair in pairs for end in pair):
            raise InputError(
                f"its first row, {names[0]!r} and {names[1]!r}, could be a header or an edge. "
                "Begin an edge list with the header region,neighbour."
            )
        return _from_edges([(names[0], names[1]), *pairs])
    if not found["region"] or not (described or len(names) == 1):
        raise InputError(
            "needs the columns region and neighbour, or region with population or timezone. "
            f"{listing(names)} Name one as in --map COLUMN=region."
        )
    columns = {field: as_text(table[name]) for field, name in found.items() if name}
    columns["name"] = columns.pop("region")
    regions = pa.table(columns).to_pylist()
    for row, region in enumerate(regions, 1):
        try:
            Region.model_validate(region)
        except ValidationError as error:
            raise InputError(
                f"row {row}, {region['name'] or 'blank'!r}: {describe(error)}"
            ) from error
    return {"regions": regions}


def _pairs(table: pa.Table) -> list[tuple[str, str]]:
    return list(zip(*(as_text(column).to_pylist() for column in table.columns), strict=True))


def _from_edges(pairs: list[tuple[str, str]]) -> dict[str, Any]:
    # A region beside a blank, or beside itself, is registered without an edge.
    regions = dict.fromkeys(end for pair in pairs for end in pair if end)
    edges = dict.fromkeys(tuple(sorted(pair)) for pair in pairs if all(pair) and len(set(pair)) > 1)
    return {"regions": [{"name": name} for name in regions], "edges": list(edges)}


def _from_geojson(documents: list[Any], options: FileOptions) -> dict[str, Any]:
    import shapely

    features = documents[0].get("features", documents)
    if not isinstance(features, list) or not 0 < len(features) <= 10 * MOST_REGIONS:
        raise InputError(f"needs between 1 and {10 * MOST_REGIONS:,} features")
    regions: dict[str, dict[str, Any]] = {}
    owners, shapes = [], []
    for number, feature in enumerate(features, 1):
        try:
            facts = {"id": feature.get("id")} | (feature.get("properties") or {})
            shape = shapely.from_geojson(json.dumps(feature["geometry"]))
        except (AttributeError, KeyError, TypeError, shapely.errors.GEOSException) as error:
            raise InputError(f"feature {number} has no readable geometry: {error}") from error
        if shapely.get_dimensions(shape) != 2 or shape.is_empty:
            raise InputError(f"feature {number} is not a polygon with an area")
        filled = [name for name, value in facts.items() if value not in (None, "")]
        found = {field: name for field in _NAMES if (name := _find(field, filled, options))}
        if "region" not in found:
            raise InputError(
                f"feature {number} has no name among {', '.join(map(repr, filled)) or 'nothing'}. "
                "Name the property with --map PROPERTY=region."
            )
        name = str(facts[found.pop("region")]).strip()
        # A region may come as several features, such as its islands.
        region = regions.setdefault(name, {"name": name})
        for field, source in found.items():
            if region.setdefault(field, facts[source]) != facts[source]:
                raise InputError(f"the features named {name!r} differ in their {field}")
        owners.append(name)
        shapes.append(shapely.make_valid(shape))
    west, south, east, north = shapely.total_bounds(shapes)
    gap = _TOUCHING_WITHIN * max(east - west, north - south)
    near = shapely.STRtree(shapes).query(shapes, predicate="dwithin", distance=gap)
    edges = {(owners[a], owners[b]) for a, b in near.T.tolist() if owners[a] < owners[b]}
    change = {"regions": list(regions.values()), "edges": sorted(edges)}
    room = REGIONS.max_bytes - len(json.dumps(change)) - 64 * len(regions)
    for name, rings in _outlines(owners, shapes, max(east - west, north - south), room).items():
        regions[name]["outline"] = rings
    return change


def _outlines(owners: list[str], shapes: list[Any], width: float, room: int) -> dict[str, Any]:
    """Each region's rings, as finely as fits `room` bytes; none if even the coarsest do not."""
    import shapely

    for share in _OUTLINE_TOLERANCES:
        digits = 1 - math.floor(math.log10(share * width))
        outlines: dict[str, Any] = {name: [] for name in owners}
        for name, shape in zip(owners, shapely.simplify(shapes, share * width), strict=True):
            # Mending a shape can nest its polygons in a collection.
            for ring in shapely.get_rings(shapely.get_parts(shapely.get_parts(shape))):
                outlines[name].append(shapely.get_coordinates(ring)[:-1].round(digits).tolist())
        if len(json.dumps(outlines, separators=(",", ":"))) <= room:
            return outlines
    return {}
