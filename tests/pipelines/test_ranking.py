"""The search's decisions, as functions of scores."""

import math
import statistics
from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st

from bp_pipelines.search import pruning, ranking
from bp_pipelines.search.ranking import Setting, Standing

SCORES = st.lists(st.sampled_from([0.1, 0.2, 0.3, 0.5]), min_size=2, max_size=2) | st.just([])
METRICS = st.sampled_from(["valid_loss", "valid_auc"])


@st.composite
def standings(draw, rungs=(None,), validation_sets="ab"):
    metric, each = draw(METRICS), st.tuples(SCORES, st.sampled_from(validation_sets), st.sampled_from(rungs))
    return [
        Standing(Setting({}, range(2 * n, 2 * n + 2), metric, validation_set), scores, rung)
        for n, (scores, validation_set, rung) in enumerate(draw(st.lists(each, min_size=1, max_size=12)))
    ]


def merit(standing):
    mean = statistics.fmean(standing.scores)
    return mean if standing.setting.metric == "valid_auc" else -mean, -standing.setting.trials.start


def best_share(group, eta):
    scored = sorted((each for each in group if each.scores), key=merit, reverse=True)
    return scored[: math.ceil(len(group) / eta)]


@given(standings(validation_sets="a"), st.integers(2, 4), st.randoms())
def test_a_bracket_keeps_the_best_share_at_each_rung_in_any_order(entrants, eta, random):
    at_second = {each.setting.trials: replace(each, scores=random.choice(entrants).scores) for each in entrants}
    bracket, travelling, verdicts = pruning.Bracket(len(entrants), eta), [(0, each) for each in entrants], []
    while travelling:
        for verdict in bracket.arrive(*travelling.pop(random.randrange(len(travelling)))):
            verdicts.append((verdict.rung, verdict.setting.trials.start, verdict.goes_on))
            travelling += [(1, at_second[verdict.setting.trials])] * (verdict.goes_on and verdict.rung == 0)
    survivors = [at_second[each.setting.trials] for each in best_share(entrants, eta)]
    assert sorted(verdicts) == sorted(
        (rung, each.setting.trials.start, each in best_share(group, eta))
        for rung, group in enumerate([entrants, survivors])
        for each in group
    )


def test_a_verdict_does_not_wait_for_scores_that_cannot_change_it():
    bracket = pruning.Bracket(6, 3)
    arrivals = [
        Standing(Setting({}, range(n, n + 1), "valid_loss", "a"), [loss]) for n, loss in enumerate([3, 1, 5, 2, 4, 0])
    ]
    heard = [[(each.setting.trials.start, each.goes_on) for each in bracket.arrive(0, each)] for each in arrivals]
    assert heard == [[], [], [(2, False)], [(0, False)], [(1, True), (4, False)], [(5, True), (3, False)]]


@given(standings(rungs=(None, 0, 1), validation_sets="a"), st.randoms())
def test_the_winner_is_the_best_that_was_trained_to_its_end(given_standings, random):
    rankings = ranking.rank(random.sample(given_standings, len(given_standings)))
    finished = [each for each in given_standings if each.scores and each.pruned_at is None]
    assert ranking.winner(rankings) == (max(finished, key=merit).setting.trials.start if finished else None)
    assert len(rankings[0].places) == sum(bool(each.scores) for each in given_standings)
    assert [place.pruned for place in rankings[0].places] == sorted(place.pruned for place in rankings[0].places)


def test_scores_on_different_rows_name_no_winner():
    both = [Standing(Setting({}, range(n, n + 1), "valid_loss", name), [n]) for n, name in enumerate("ab")]
    assert (ranking.leaders(ranking.rank(both)), ranking.winner(ranking.rank(both))) == ([0, 1], None)
