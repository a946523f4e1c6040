"""The numbers behind every `auto`.

A job stores them when it starts, and settles all its trials by that copy. So a later bp may change them, and a job
that it resumes still goes on as it began. A new field is added to older jobs by a step in `upgrades`.
"""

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


class Defaults(Section):
    epochs: int
    table_updates: int  # a table gets more epochs, if it needs them to make this many updates
    most_epochs: int | None  # unless the updates are given
    patience: float | None  # the share of those epochs after which a network that has not improved stops
    inner_fraction: float  # of a table without validation rows, on which its epochs are found
    fewest_rows_for_inner_split: int
    weighs_valid_classes: bool  # these two are bp.Plan's
    counts_mistakes: bool
    outlier_gap: float | None  # targets that lie this many times further out than all the rest stop a run
    folds: int
    most_rows_for_folds: int
    rolling_folds: int  # of a split by time
    rolling_share: float  # of the training rows, the latest, which those folds are cut from
    refits: bool  # whether a split by time does, unless the config says
    keeps_copies_together: bool
    scores_by_halves: bool  # so that no row is scored on an epoch, threshold or ensemble that it chose
    scores_unseen_ids: bool
    asks_about_counts: bool
    batch_sizes: tuple[tuple[int, int], ...]  # (fewest training rows, batch size)
    shards: tuple[tuple[int, int], ...]  # (smallest batch size, shards)

    # A table with ramps, or with very few rows, overfits without strong regularisation. Other data underfits with it.
    strong: Regularisation
    mild: Regularisation
    very_few_rows: int

    guesses_loosely: bool  # ignores the case of levels and declared categories, and drops a counter whatever its name
    table_scale: str
    array_scale: str
    scale_of_alike_arrays: str | None  # whose columns have much the same range, as pixels do
    knots: int  # of the curve that takes a number to its normal score
    recurrence: int  # the rows that a level needs for an input of its own, in a long table
    rows_per_bin: int
    fewest_rows_for_bins: int
    fewest_bins_with_class_weights: int | None  # the rare classes' rows then set the bins, down to this many
    fewest_days_for_month: int  # within one year, a date's month only repeats its value and misleads beyond it
    most_bins: int
    # These bound the ramps of all the columns together, since every update goes through all their weights.
    most_ramps: int
    most_ramp_cells: int | None  # ramps times training rows
    ramps_for_any_table: int  # beyond these, `auto` gives a table no more ramps than it has training rows
    fewest_looked_up: int | None  # a column with fewer ramps or levels is faster as dense inputs

    ensemble_candidates: int  # the best trials, from which an ensemble is picked; with 0 there is none
    ensemble_picks: int
    ensemble_trials: int  # the most different ones among the picks
    ensembles_whole_settings: bool  # a pick is all of a setting's repeats, and not the luckiest of them
    ensembles_by_own_loss: bool  # otherwise by log-loss or squared error, whatever the trials were trained on


DEFAULTS = Defaults(
    epochs=40,
    table_updates=8000,
    most_epochs=500,
    patience=0.5,
    inner_fraction=0.2,
    fewest_rows_for_inner_split=50,
    weighs_valid_classes=True,
    counts_mistakes=True,
    outlier_gap=100,
    folds=5,
    most_rows_for_folds=200_000,
    rolling_folds=3,
    rolling_share=0.3,
    refits=True,
    keeps_copies_together=True,
    scores_by_halves=True,
    scores_unseen_ids=True,
    asks_about_counts=True,
    batch_sizes=((0, 32), (1000, 64), (2000, 128), (8000, 256)),
    shards=SHARDS_BY_BATCH_SIZE,
    strong=Regularisation(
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
    ),
    mild=Regularisation(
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
    ),
    very_few_rows=500,
    guesses_loosely=False,
    table_scale="quantile",
    array_scale="guarded",
    scale_of_alike_arrays="shared",
    knots=128,
    recurrence=2,
    rows_per_bin=8,
    fewest_rows_for_bins=256,
    fewest_bins_with_class_weights=8,
    fewest_days_for_month=365,
    most_bins=128,
    most_ramps=65_536,
    most_ramp_cells=None,
    ramps_for_any_table=2048,
    fewest_looked_up=5,
    ensemble_candidates=40,
    ensemble_picks=25,
    ensemble_trials=10,
    ensembles_whole_settings=True,
    ensembles_by_own_loss=True,
)
