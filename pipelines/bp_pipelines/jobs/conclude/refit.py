"""Training a trial's model anew, so that it also learns from the rows that were held out to score it.

A refit's networks are cut into random folds of their own, on which each finds the epoch to keep. The epochs of rolling
folds would not do: they are best for rows beyond the training range, and their noise can cost a table that is merely
sorted by some date a tenth of its accuracy.
"""

from dataclasses import dataclass, replace

from bp.arrays import HostArray
from bp_pipelines.data.prepared import Prepared
from bp_pipelines.inference.members import Member
from bp_pipelines.inference.predictor import Predictor
from bp_pipelines.jobs.plan.planner import Trial
from bp_pipelines.jobs.schedule.side_networks import SideNetwork, SideNetworks
from bp_pipelines.records.results import RunResult


@dataclass(frozen=True)
class Refit:
    data: Prepared
    networks: SideNetworks

    @staticmethod
    def on_all_rows(trial: Trial, data: Prepared, result: RunResult) -> "Refit":
        everything = data_of(trial, data)
        return Refit._of(trial, everything, result, "refit", "refitting on all the rows", int(everything.config.folds))

    @staticmethod
    def up_to_the_test_rows(trial: Trial, data: Prepared, result: RunResult) -> "Refit":
        """One network, which is as fresh for the test period as the refitted model will be for the next."""
        earlier = data.for_a_refit(keeps_encoder=bool(trial.start), with_test_rows=False)
        return Refit._of(trial, earlier, result, "tested", "refitting for the test rows", 1)

    @staticmethod
    def _of(trial: Trial, data: Prepared, result: RunResult, name: str, doing: str, count: int) -> "Refit":
        """Without validation rows of its own, it stops at the epoch that the trial kept."""
        network = trial.plan.network.with_inputs(data.encoder.inputs.width, data.encoder.inputs.input_columns)
        plan = replace(trial.plan, network=network, objective=replace(trial.plan.objective, target=data.encoder.target))
        until = None if data.count(data.validated) else result.best_epoch
        plan = replace(plan, patience=None) if until else plan
        each = [SideNetwork(plan, trial.first_state(number), until) for number in range(count)]
        return Refit(data, SideNetworks(name, doing, each, data.dataset))

    def members(self) -> list[Member]:
        plan, states = self.networks.networks[0].plan, self.networks.states
        return [Member(1 / len(states), self.data.encoder, plan.network, plan.objective, each.kept) for each in states]

    def test_answers(self, data: Prepared) -> HostArray:
        return Predictor(self.members()).answers(data.whole("test").x)[0]


def data_of(trial: Trial, data: Prepared) -> Prepared:
    """Starting weights mean something only for the encoder that they came with."""
    return data.for_a_refit(keeps_encoder=bool(trial.start))
