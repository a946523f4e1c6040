"""The numbers behind every `auto`.

A job stores them when it starts, and settles all its trials by that copy. So a later bp may change them, and a job
that it resumes still goes on as it began. A new field's own default is what jobs did before it existed, since older
jobs have not stored it.
"""

from bp.shards import SHARDS_BY_BATCH_SIZE
from bp_pipelines.config.schema import Section


class Regularisation(Section):
    dropout: float
    relu_init: str
    other_init: str
    most_decay: float
    decay_per_epoch: float | None  # lowers the weight decay on a long table, which has many updates in an epoch
    lr: float = 0.003
    l1: float = 0.0
    columns_for_full_l1: int = 1
    most_l1_with_class_weights: float = 0.0  # uneven weights raise l1 up to this
    beta2: float = 0.999


class Defaults(Section):
    epochs: int
    table_updates: int = 1  # a table gets more epochs, if it needs them to make this many updates
    most_epochs: int | None = None  # unless the updates are given
    patience: float | None = None  # the share of those epochs after which a network that has not improved stops
    inner_fraction: float = 0.0  # of a table without validation rows, on which its epochs are found
    fewest_rows_for_inner_split: int = 0
    weighs_valid_classes: bool = False  # these two are bp.Plan's
    counts_mistakes: bool = False
    outlier_gap: float | None = None  # targets that lie this many times further out than all the rest stop a run
    folds: int = 1
    most_rows_for_folds: int = 0
    rolling_folds: int = 1  # of a split by time
    rolling_share: float = 0.0  # of the training rows, the latest, which those folds are cut from
    refits: bool = False  # whether a split by time does, unless the config says
    keeps_copies_together: bool = False
    scores_by_halves: bool = False  # so that no row is scored on an epoch, threshold or ensemble that it chose
    scores_unseen_ids: bool = False
    asks_about_counts: bool = False
    batch_sizes: tuple[tuple[int, int], ...]  # (fewest training rows, batch size)
    shards: tuple[tuple[int, int], ...]  # (smallest batch size, shards)

    # A table with ramps, or with very few rows, overfits without strong regularisation. Other data underfits with it.
    strong: Regularisation
    mild: Regularisation
    very_few_rows: int

    reads_like_format_1: bool  # which took more spellings for one level of a category
    table_scale: str
    array_scale: str
    scale_of_alike_arrays: str | None = None  # whose columns have much the same range, as pixels do
    knots: int  # of the curve that takes a number to its normal score
    recurrence: int = 10  # the rows that a level needs for an input of its own, in a long table
    rows_per_bin: int
    fewest_rows_for_bins: int
    fewest_bins_with_class_weights: int | None = None  # the rare classes' rows then set the bins, down to this many
    fewest_days_for_month: int = 0  # within one year, a date's month only repeats its value and misleads beyond it
    most_bins: int
    # These bound the ramps of all the columns together, since every update goes through all their weights.
    most_ramps: int
    most_ramp_cells: int | None  # ramps times training rows
    ramps_for_any_table: int = 2048  # beyond these, `auto` gives a table no more ramps than it has training rows
    fewest_looked_up: int | None = None  # a column with fewer ramps or levels is faster as dense inputs

    ensemble_candidates: int = 0  # the best trials, from which an ensemble is picked; with 0 there is none
    ensemble_picks: int = 0
    ensemble_trials: int = 0  # the most different ones among the picks
    ensembles_whole_settings: bool = False  # a pick is all of a setting's repeats, and not the luckiest of them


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
    mild=Regularisation(dropout=0.1, relu_init="he", other_init="glorot", most_decay=0.01, decay_per_epoch=None),
    very_few_rows=500,
    reads_like_format_1=False,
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
)
