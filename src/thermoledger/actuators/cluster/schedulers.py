"""The marks that a settings file asks for."""

from typing import NamedTuple

from thermoledger.actuators.cluster.kubernetes_nodes import KubernetesMarker
from thermoledger.actuators.cluster.node_marks import Marker
from thermoledger.actuators.cluster.slurm_nodes import Scontrol, SlurmDrainMarker, SlurmWeightMarker
from thermoledger.control.cluster.marks import Planner
from thermoledger.control.cluster.settings import KubernetesSettings, MarkSettings, SlurmSettings
from thermoledger.model.settings import SettingsFile
from thermoledger.net.kubernetes import KubernetesApi


class Marking(NamedTuple):
    marker: Marker
    planner: Planner
    settings: MarkSettings


def configured_markings(file: SettingsFile, *, also_disabled: bool = False) -> list[Marking]:
    found = []
    if file.has("kubernetes"):
        kube = file.section("kubernetes", KubernetesSettings)
        if kube.mark_nodes or also_disabled:
            marker = KubernetesMarker(KubernetesApi(kube.url, kube.token_file, kube.ca_file))
            planner = Planner(kube.max_share, kube.hold_s, kube.findings, kube.debt_minutes)
            found.append(Marking(marker, planner, kube))
    if file.has("slurm"):
        slurm = file.section("slurm", SlurmSettings)
        scontrol = Scontrol(slurm.scontrol, slurm.conf)
        drains = Planner(slurm.max_share, slurm.hold_s, findings=slurm.findings)
        weights = Planner(slurm.max_weighted_share, slurm.hold_s, debt_minutes=slurm.debt_minutes)
        found += [
            Marking(SlurmDrainMarker(scontrol, slurm.drain_s), drains, slurm),
            Marking(SlurmWeightMarker(scontrol, slurm.debt_minutes), weights, slurm),
        ]
    return found
