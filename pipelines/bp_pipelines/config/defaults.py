"""The numbers behind every `auto`.

A job stores them when it starts, and settles all its trials by that copy. So a later bp may change them, and a job
that it resumes still goes on as it began. A new field is added to older jobs by a step in `upgrades`.
"""

from typing import Any

from pydantic import model_validator

from bp.shards import SHARDS_BY_BATCH_SIZE
from bp_pipelines.config.schema import Section


class Regularisation(Section):
    dropout: float
    relu_init: str
    other_init: str
    most_decay: float
    decay_per_epoch: float | None  # lowers the weight decay on a long table, which has many updates in an epoch
    lr: float
    l1: float
    columns_for_full_l1: int
    most_l1_with_class_weights: float  # uneven weights raise l1 up to this
    beta2: float
    l1_for_width: float  # times the columns over the rows, if that is more than l1
    most_l1_for_width: float


_STRONG = Regularisation(
    dropout=0.3,
    relu_init="he",
    other_init="fan_in",
    most_decay=0.2,
    decay_per_epoch=20,
    lr=0.005,
    l1=0.1,
    columns_for_full_l1=14,
    most_l1_with_class_weights=0.35,
    beta2=0.99,
    l1_for_width=6,
    most_l1_for_width=0.25,
)


class Defaults(Section):
    epochs: int = 40
    table_updates: int = 8000  # a table gets more epochs, if it needs them to make this many updates
    table_updates_for_classes: int | None = 4000  # with None, as many
    most_epochs: int | None = 500  # unless the updates are given
    patience: float | None = 0.5  # the share of those epochs after which a network that has not improved stops
    inner_fraction: float = 0.2  # of a table without validation rows, on which its epochs are found
    fewest_rows_for_inner_split: int = 50
    weighs_valid_classes: bool = True  # these two are bp.Plan's
    counts_mistakes: bool = True
    outlier_gap: float | None = 100  # targets that lie this many times further out than all the rest stop a run
    folds: int = 5
    most_rows_for_folds: int = 200_000
    rolling_folds: int = 3  # of a split by time
    rolling_share: float = 0.3  # of the training rows, the latest, which those folds are cut from
    refits: bool = True  # whether a split by time does, unless the config says
    trend_share: float = 0.95  # a trend is followed if that takes the loss on later rows below this share
    keeps_copies_together: bool = True
    scores_by_halves: bool = True  # so that no row is scored on an epoch, threshold or ensemble that it chose
    scores_unseen_ids: bool = True
    asks_about_counts: bool = True
    intervals_follow_noise: bool = True
    # (fewest training rows, batch size)
    batch_sizes: tuple[tuple[int, int], ...] = ((0, 32), (1000, 64), (2000, 128), (8000, 256))
    shards: tuple[tuple[int, int], ...] = SHARDS_BY_BATCH_SIZE  # (smallest batch size, shards)

    # A table with ramps, or with very few rows, overfits without strong regularisation. Other data underfits with it.
    strong: Regularisation = _STRONG
    # A numeric target tells more in each row than a class does. With None, it too takes `strong`.
    strong_for_numbers: Regularisation | None = _STRONG.model_copy(update={"dropout": 0.1, "lr": 0.003})
    mild: Regularisation = Regularisation(
        dropout=0.1,
        relu_init="he",
        other_init="glorot",
        most_decay=0.01,
        decay_per_epoch=None,
        lr=0.003,
        l1=0.0,
        columns_for_full_l1=1,
        most_l1_with_class_weights=0.0,
        beta2=0.999,
        l1_for_width=0,
        most_l1_for_width=0,
    )
    very_few_rows: int = 500
    most_lr_for_classes_by_words: float | None = 0.002  # at a higher rate, words are overfitted within an epoch

    guesses_loosely: bool = (
        False  # ignores the case of levels and declared categories, and drops a counter whatever its name
    )
    table_scale: str = "quantile"
    array_scale: str = "guarded"
    scale_of_alike_arrays: str | None = "shared"  # whose columns have much the same range, as pixels do
    knots: int = 128  # of the curve that takes a number to its normal score
    recurrence: int = 2  # the rows that a level needs for an input of its own, in a long table
    rows_per_bin: int = 8
    # Classes need more rows for each bin beyond so many: (bins, rows).
    coarser_bins_for_classes: tuple[int, int] | None = (32, 128)
    fewest_rows_for_bins: int = 256
    fewest_bins_with_class_weights: int | None = 8  # the rare classes' rows then set the bins, down to this many
    fewest_days_for_month: int = 365  # within one year, a date's month only repeats its value and misleads beyond it
    most_bins: int = 128
    # These bound the ramps of all the columns together, since every update goes through all their weights.
    most_ramps: int = 65_536
    most_ramp_cells: int | None = None  # ramps times training rows
    ramps_for_any_table: int = 2048  # beyond these, `auto` gives a table no more ramps than it has training rows
    fewest_looked_up: int | None = 5  # a column with fewer ramps or levels is faster as dense inputs
    most_looked_up: int | None = 256  # a category with more levels is a bag, whose update costs only what its batch has
    hides_private_levels: bool = True  # one that looks like an address or an account number is stored as a hash
    reads_text: bool = True
    most_terms: int = 16_384  # for all the columns of text together
    goes_by_column: bool = True  # whether a table's network has `by_column`, `column_scale` and `linear_path`

    ensemble_candidates: int = 40  # the best trials, from which an ensemble is picked; with 0 there is none
    ensemble_picks: int = 25
    ensemble_trials: int = 10  # the most different ones among the picks
    ensembles_whole_settings: bool = True  # a pick is all of a setting's repeats, and not the luckiest of them
    ensembles_by_own_loss: bool = True  # otherwise by log-loss or squared error, whatever the trials were trained on

    @model_validator(mode="before")
    @classmethod
    def _check_whole(cls, stored: Any) -> Any:
        """A stored copy must not take any value from today's."""
        if stored and isinstance(stored, dict) and (lacking := cls.model_fields.keys() - stored.keys()):
            raise ValueError(f"these defaults lack {', '.join(sorted(lacking))}")
        return stored


DEFAULTS = Defaults()
