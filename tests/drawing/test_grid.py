import random
from itertools import combinations, pairwise

import pytest

from chainflow.drawing.grid import grid_of


def crossings(grid, links):
    segments = [sorted(map(grid.places.get, ends)) for link in links for ends in pairwise(grid.routes[link])]
    return sum(
        a[0] == c[0] and (a[1] - c[1]) * (b[1] - d[1]) < 0 for (a, b), (c, d) in combinations(segments, 2)
    )


@pytest.mark.parametrize("seed", range(3))
def test_in_any_graph_links_go_layer_by_layer_and_nothing_overlaps(seed):
    rng = random.Random(seed)
    for _ in range(60):
        count = rng.randint(2, 25)
        links = list({tuple(rng.sample(range(count), 2)) for _ in range(rng.randint(0, 2 * count))})
        grid = grid_of(count, links)
        assert grid.places.keys() >= set(range(count))
        for source, target in links:
            route = grid.routes[source, target]
            assert (route[0], route[-1]) == (source, target)
            assert {grid.places[b][0] - grid.places[a][0] for a, b in pairwise(route)} in ({1}, {-1})
        for one, other in pairwise(sorted(grid.places, key=grid.places.get)):
            (layer, place), (other_layer, other_place) = grid.places[one], grid.places[other]
            assert layer != other_layer or other_place - place >= (1 if min(one, other) >= 0 else 0.25)


def test_a_fan_keeps_the_order_of_the_file_between_its_ends():
    grid = grid_of(5, [(0, 1), (0, 2), (0, 3), (1, 4), (2, 4), (3, 4)])
    assert grid.places == {0: (0, 1), 1: (1, 0), 2: (1, 1), 3: (1, 2), 4: (2, 1)}


def test_a_crossing_that_another_order_avoids_is_avoided():
    links = [(0, 1), (0, 2), (0, 3), (1, 4), (3, 4), (2, 5)]
    assert crossings(grid_of(6, links), links) == 0


def test_a_long_link_is_straight():
    grid = grid_of(7, [*pairwise(range(6)), (2, 6), (0, 5)])
    assert len({grid.places[bend][1] for bend in grid.routes[0, 5][1:-1]}) == 1


def test_a_box_that_nothing_leads_to_stands_just_before_what_it_leads_to():
    assert grid_of(5, [*pairwise(range(4)), (4, 3)]).places[4][0] == 2


def test_a_cycle_begins_with_the_first_box():
    grid = grid_of(3, [(2, 0), (0, 1), (1, 2)])
    assert [grid.places[box][0] for box in range(3)] == [0, 1, 2]
