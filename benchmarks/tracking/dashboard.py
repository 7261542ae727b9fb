"""The definition of the saved W&B dashboard."""

from typing import Any

from vadbench.benchmarks.tracking.loggers import STEP_KEY
from vadbench.leaderboard.evaluation.protocols import PRIMARY_PROTOCOL

# W&B averages the runs of a group, so these config keys must separate all runs that differ in more than their seed.
GROUP_KEYS = ("suite", "dataset", "protocol", "row", "variant")
LOSS_KEYS = ("train/loss", "train/first", "train/second", "train/kl", "train_loss")
VALIDATION_KEYS = ("val/loss", "val_loss")  # the second spelling, like `train_loss`, is common in plain modules
MEDIA_KEYS = ("plots", "samples", "val/samples", "train/samples")


def build_workspace(entity: str, project: str) -> Any:
    """Return an unsaved `wandb_workspaces.workspaces.Workspace`."""
    from wandb_workspaces import workspaces
    from wandb_workspaces.reports import v2 as reports

    auc_key = f"auc/{PRIMARY_PROTOCOL}"
    speed_plot = reports.ScatterPlot(
        x=reports.SummaryMetric("frames_per_second"), y=reports.SummaryMetric(auc_key), log_x=True
    )
    panels_by_section: dict[str, list[Any]] = {
        "Anomalies": [reports.BarPlot(metrics=[auc_key]), speed_plot],
        "Crowds": [reports.BarPlot(metrics=[key]) for key in ("kappa", "mean_class_accuracy")],
        "Training": [reports.LinePlot(x=STEP_KEY, y=[key]) for key in LOSS_KEYS],
        "Validation": [reports.LinePlot(x=STEP_KEY, y=list(VALIDATION_KEYS))],
        "Images": [reports.MediaBrowser(media_keys=[key]) for key in MEDIA_KEYS],
    }
    sections = [
        workspaces.Section(name=name, panels=panels, is_open=True) for name, panels in panels_by_section.items()
    ]
    return workspaces.Workspace(
        entity=entity,
        project=project,
        name="vadbench",
        sections=sections,
        runset_settings=workspaces.RunsetSettings(groupby=[workspaces.Config(key) for key in GROUP_KEYS]),
    )
