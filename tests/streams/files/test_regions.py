import json

import numpy as np
import pytest
from pydantic import ValidationError

from gridwarden.events.errors import InputError
from gridwarden.events.regions import RegionChange
from gridwarden.streams.files import FileOptions
from gridwarden.streams.files.regions import read_regions
from gridwarden.streams.topics import REGIONS


@pytest.fixture
def read(tmp_path):
    def read(name, content, **columns):
        text = content if isinstance(content, str) else json.dumps(content)
        (tmp_path / name).write_text(text, encoding="utf-8-sig")
        (change,) = read_regions([tmp_path / name], FileOptions(columns=columns))
        return change

    return read


def square(name, west, size=1, **properties):
    corners = [[west, 0], [west + size, 0], [west + size, size], [west, size], [west, 0]]
    geometry = {"type": "Polygon", "coordinates": [corners]}
    return {"type": "Feature", "properties": {"NAME": name, **properties}, "geometry": geometry}


def collection(*features):
    return {"type": "FeatureCollection", "features": features}


@pytest.mark.parametrize("header", ["a,b\n", "From,To\n", "region,neighbour\n", ""])
def test_an_edge_list_with_or_without_a_header(read, header):
    change = read("edges.csv", f"{header}Hope,Yale\nYale,Lytton\nYale,Hope\nIsle,\n", town="region")
    assert change.edges == (("Hope", "Yale"), ("Lytton", "Yale"))
    assert [region.name for region in change.regions] == ["Hope", "Yale", "Lytton", "Isle"]


@pytest.mark.parametrize("header", ["region,km,neighbour", "source,km,target"])
def test_other_columns_cost_no_edges(read, header):
    assert read("edges.csv", f"{header}\nHope,3,Yale\n").edges == (("Hope", "Yale"),)


def test_a_table_of_regions_under_the_users_names(read):
    text = 'region,town,Population,tz\nSouth,007,"6,686.0",America/Vancouver\nSouth,12,,\n'
    hope, yale = read("towns.csv", text, town="region").regions
    assert (hope.name, hope.population, hope.timezone) == ("007", 6686, "America/Vancouver")
    assert (yale.name, yale.population) == ("12", None)


def test_polygons_that_touch_or_overlap_are_adjacent(read):
    shapes = [square("A", 0, pop=5), square("B", 1 + 1e-9), square("C", 1.5), square("D", 2.6)]
    change = read("map.geojson", collection(*shapes, square("A", 3.6)))
    assert change.edges == (("A", "B"), ("A", "D"), ("B", "C"))
    assert [region.population for region in change.regions] == [5, None, None, None]


def test_outlines_are_simplified_until_the_map_fits_one_record(read):
    def wavy(number):
        turns = np.linspace(0, 2 * np.pi, 600, endpoint=False)
        radii = 0.4 + 0.02 * (-1) ** np.arange(600)
        ring = np.c_[number % 12 + radii * np.cos(turns), number // 12 + radii * np.sin(turns)]
        geometry = {"type": "Polygon", "coordinates": [[*ring.tolist(), ring[0].tolist()]]}
        return square(f"R{number}", 0) | {"geometry": geometry}

    (alone,) = read("map.geojson", collection(square("A", 0), square("A", 2))).regions
    assert [sorted({x for x, _ in ring}) for ring in alone.outline] == [[0, 1], [2, 3]]
    change = read("map.geojson", collection(*map(wavy, range(144))))
    assert all(3 <= len(region.outline[0]) < 600 for region in change.regions)
    assert len(change.model_dump_json()) < REGIONS.max_bytes


def test_changes_as_json(read):
    assert read("change.jsonl", {"type": "regions", "remove_regions": ["A"]}).remove_regions == (
        "A",
    )


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("edges.csv", "Hope,Yale\nLytton,Merritt\n", "could be a header or an edge"),
        ("towns.csv", "name,population\nHope,1\nHope,2\n", "'Hope' is listed twice"),
        ("towns.csv", "name,population\nHope,-1\n", "row 1, 'Hope': population"),
        ("towns.csv", "name,population,neighbour\nHope,1,Yale\n", "two files"),
        ("towns.csv", "id,name\n1,Hope\n", "could be a header or an edge"),
        ("towns.csv", "name,timezone\nHope,Pacific\n", "not a time zone"),
        ("towns.csv", "x,y,z\n1,2,3\n", "--map COLUMN=region"),
        ("map.geojson", "{", "cannot be read as JSON"),
        ("map.geojson", collection(square(None, 0)), "feature 1 has no name"),
        ("map.geojson", collection(square("A", 0) | {"geometry": None}), "no readable geometry"),
        ("map.geojson", collection(5), "no readable geometry"),
        ("map.geojson", collection(square("A", 0, pop=1), square("A", 2, pop=2)), "differ"),
    ],
)
def test_a_faulty_file_is_refused_whole(read, name, content, message):
    with pytest.raises(InputError, match=message):
        read(name, content)


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"edges": [["A", "A"]]},
        {"edges": [["A", "B"]], "remove_edges": [["B", "A"]]},
        {"edges": [["A", "B"]], "remove_regions": ["B"]},
        {"regions": [{"name": "A", "populaton": 5}]},
    ],
)
def test_a_change_that_contradicts_itself_is_invalid(fields):
    with pytest.raises(ValidationError):
        RegionChange(**fields)
