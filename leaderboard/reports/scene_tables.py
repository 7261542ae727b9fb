"""The table of the AUC by scene."""

from collections.abc import Iterable, Sequence
from statistics import fmean

from vadbench.leaderboard.records import AnomalyRecord, RunRecord
from vadbench.leaderboard.reports.formats import EMPTY_CELL, TableRow


def build_scene_rows(records: Iterable[RunRecord]) -> list[TableRow]:
    """Return each method's AUC by scene in percent, averaged over seeds, and the mean over its scenes.

    Args:
        records: The runs of one ranking. Those without metrics by scene are omitted.
    """
    aucs_by_row: dict[str, dict[str, list[float]]] = {}
    for record in records:
        if isinstance(record, AnomalyRecord) and record.by_scene:
            for scene, metrics in record.by_scene.items():
                seed_aucs = aucs_by_row.setdefault(record.row, {}).setdefault(scene, [])
                if metrics.auc is not None:
                    seed_aucs.append(metrics.auc)
    scenes = sorted({scene for aucs in aucs_by_row.values() for scene in aucs})
    return [
        {"Method": row}
        | {scene: _format_mean(aucs.get(scene, [])) for scene in scenes}
        | {"Mean": _format_mean([fmean(seed_aucs) for seed_aucs in aucs.values() if seed_aucs])}
        for row, aucs in aucs_by_row.items()
    ]


def _format_mean(fractions: Sequence[float]) -> str:
    return f"{100 * fmean(fractions):.1f}" if fractions else EMPTY_CELL
