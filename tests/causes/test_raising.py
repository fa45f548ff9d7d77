from hypothesis import given
from hypothesis import strategies as st

from trtdebug.causes.raising import fewest_raised

NODES = [f"node{number}" for number in range(50)]


@given(st.sets(st.sampled_from(NODES), max_size=6))
def test_exactly_the_needed_nodes_are_kept(needed):
    assert set(fewest_raised(NODES, needed.issubset)) == needed


def test_of_two_repairs_the_earlier_is_chosen():
    assert fewest_raised(NODES, lambda keep: "node5" in keep or "node7" in keep) == ["node5"]


def test_no_nodes_are_given_if_all_of_them_do_not_help():
    assert fewest_raised(NODES, lambda keep: False) is None


def test_a_search_that_runs_out_of_trials_still_gives_nodes_that_pass():
    nodes = [f"node{number}" for number in range(1000)]
    needed, trials = set(nodes[::3]), []

    def passes(keep):
        trials.append(keep)
        return needed.issubset(keep)

    assert needed.issubset(fewest_raised(nodes, passes)) and len(trials) < 150
