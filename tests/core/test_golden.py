"""A stored run must give the same bits in every later bp, so a pinned hash is never changed. New ones are added."""

from tests import golden


def test_every_formula_gives_its_pinned_bits():
    assert golden.hashes() == golden.pinned("training")
