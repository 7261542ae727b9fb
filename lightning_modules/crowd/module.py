"""The crowd behavior model of section 2: crowd features, two parallel causal graphs, a GRU and a dense head."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, NamedTuple

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, validate_call
from torch import Tensor, nn
from torch.nn import functional

from vadbench.datamodules.types import BEHAVIOURS, EMOTIONS, UNLABELED, Batches, CrowdVideo
from vadbench.lightning_modules.components.detector import DETR, Confidence, DetectorHeight
from vadbench.lightning_modules.components.training_steps import attach_unused_parameters
from vadbench.lightning_modules.crowd.causal_graph import GRAPH_CLASSES, Aggregation
from vadbench.lightning_modules.crowd.emotion import COLUMNS as PAD_COLUMNS
from vadbench.lightning_modules.crowd.feature_extractor import CrowdFeatureConfig
from vadbench.lightning_modules.crowd.people_classifier import FeatureFamily, PeopleClassifier
from vadbench.lightning_modules.crowd.windows import PAPER_WINDOW_SECONDS, LabeledWindows, RandomWindowBatches, Windows

MAX_Z_SCORE = 5
MIN_FEATURE_STD = 1e-3
# The emotion model must converge early, because its output is an input of the other layers.
EMOTION_LEARNING_RATE_FACTOR = 10


class CausalCrowdOutput(NamedTuple):
    """The result of `CausalCrowd.forward`."""

    behavior_logits: Tensor  # [window, behavior]
    emotion_logits: Tensor | None  # [window, timestep, emotion], if the model predicts emotions


class CausalCrowd(PeopleClassifier):
    """Classifies crowd behavior from a window of physical, social, emotion and culture features.

    The defaults are the settings of the `cpu` suite under the `held-out` protocol, which also stops early on a
    validation split. A value is from the paper only where its entry says so.

    Args:
        detector: Hugging Face id or local directory of the person detector, for videos without imported boxes.
        detector_height: Height in pixels to which frames are resized for the detector.
        confidence: Minimum confidence of a box.
        speed_tolerance: Maximum speed difference of two linked group members, as a fraction of the higher speed.
            The default disables the test. The paper uses 0.05.
        families: Feature families to use: the paper's `physical`, `social` and `culture`, and `extra`.
        emotion: Source of the emotion features: `annotated` labels as in the paper, `predicted` by a linear model
            from the other features, or `none`.
        window_seconds: Duration of a window, in seconds. The default is the paper's 64 frames.
        timestep_count: Number of frames sampled from a window, which are the nodes of the time graph. The paper
            uses 64.
        feature_graph: Whether to use the causal graph over features, as the paper does.
        time_graph: Whether to use the causal graph over timesteps, as the paper does.
        graph_width: Size of the messages in both graphs.
        hidden: Hidden size of the GRU and of the head.
        noise: Standard deviation of the random offset that training adds to a window's standardized features.
        balance: Class balancing of the training batches: 0 samples windows uniformly, and 1 samples classes uniformly.
        steps: Number of Adam steps, unless the Trainer stops earlier.
        batch_size: Windows per training batch.
        learning_rate: Constant learning rate of Adam, which is 10 times as high for the emotion model. The default is
            the paper's initial rate.
        aggregation: How a node combines its parents: the `sum` of a function for each edge, as in equation 18, or a
            learned `weighted-mean` of their messages.
    """

    feature_mean: Tensor  # [feature], over the labeled training frames
    feature_std: Tensor

    @validate_call
    def __init__(
        self,
        detector: str = DETR,
        detector_height: DetectorHeight = 480,
        confidence: Confidence = 0.3,
        speed_tolerance: NonNegativeFloat | None = None,
        families: Annotated[list[FeatureFamily], Field(min_length=1)] = ["physical", "social", "culture"],  # noqa: B006
        emotion: Literal["annotated", "predicted", "none"] = "predicted",
        window_seconds: Annotated[float, Field(gt=0, le=600)] = PAPER_WINDOW_SECONDS,
        timestep_count: Annotated[int, Field(ge=2)] = 6,
        feature_graph: bool = True,
        time_graph: bool = True,
        graph_width: PositiveInt = 8,
        hidden: PositiveInt = 32,
        noise: NonNegativeFloat = 0.8,
        balance: Annotated[float, Field(ge=0, le=1)] = 0.65,
        steps: PositiveInt = 300,
        batch_size: PositiveInt = 128,
        learning_rate: PositiveFloat = 6e-4,
        aggregation: Aggregation = "sum",
    ) -> None:
        feature_config = CrowdFeatureConfig.from_hyperparameters(detector, detector_height, confidence, speed_tolerance)
        super().__init__(window_seconds, timestep_count, feature_config, families)
        self.save_hyperparameters()
        self.needs_emotions = emotion == "annotated"
        self.frames_per_batch = batch_size * timestep_count

        column_count = len(self.column_indices)
        self.register_buffer("feature_mean", torch.zeros(column_count))
        self.register_buffer("feature_std", torch.ones(column_count))
        self.emotion_model = nn.Linear(column_count, len(EMOTIONS)) if emotion == "predicted" else None
        if emotion != "none":
            self.feature_names += PAD_COLUMNS

        feature_count = len(self.feature_names)
        graph_class = GRAPH_CLASSES[aggregation]
        graph_sizes = (feature_count, timestep_count, graph_width)
        self.feature_graph = graph_class.create_feature_graph(*graph_sizes) if feature_graph else None
        self.time_graph = graph_class.create_time_graph(*graph_sizes) if time_graph else None
        graph_count = [feature_graph, time_graph].count(True)
        self.gru = nn.GRU(feature_count * (1 + graph_count), hidden)
        self.head = nn.Sequential(nn.Linear(hidden, hidden), nn.ReLU(), nn.Linear(hidden, len(BEHAVIOURS)))

    def forward(self, windows: Windows) -> CausalCrowdOutput:
        """Compute the logits of `windows`, whose features are [window, timestep, column] with every crowd feature."""
        features = self._standardize_features(windows.features)
        if self.training:
            # One offset for all timesteps of a window simulates another camera or crowd. It is not in the paper.
            features = features + self.hparams.noise * torch.randn_like(features[:, :1])

        # Section 1.3: emotion and personality as pleasure, arousal and dominance.
        emotion_logits = None
        if self.emotion_model is not None:
            emotion_logits = self.emotion_model(features)
            features = torch.cat([features, self._compute_expected_pad(emotion_logits.detach())], dim=2)
        elif self.needs_emotions:
            features = torch.cat([features, self.convert_emotions_to_pad(windows.emotions)], dim=2)

        # Section 2: both graph outputs are concatenated with the features, each as [timestep, window, feature].
        time_nodes = features.transpose(0, 1)
        gru_inputs = [time_nodes]
        if self.feature_graph is not None:  # section 2.2
            feature_nodes = features.permute(2, 0, 1)  # [feature, window, timestep]
            gru_inputs.append(self.feature_graph(feature_nodes).transpose(0, 2))
        if self.time_graph is not None:  # section 2.3
            gru_inputs.append(self.time_graph(time_nodes))
        _, final_hidden = self.gru(torch.cat(gru_inputs, dim=2))
        return CausalCrowdOutput(behavior_logits=self.head(final_hidden[0]), emotion_logits=emotion_logits)

    def classify_windows(self, windows: Windows) -> Tensor:
        return self(windows).behavior_logits.softmax(dim=1)

    def _fit_standardization(self, windows: LabeledWindows) -> None:
        """Fit the feature standardization, which the network's inputs depend on, to the training videos."""
        labeled_features = windows.frame_features[windows.frame_indices[:, -1]][:, self.column_indices]
        self.feature_mean.copy_(labeled_features.mean(dim=0))
        self.feature_std.copy_(labeled_features.std(dim=0, correction=0).clamp(min=MIN_FEATURE_STD))

    def training_batches(self, videos: Sequence[CrowdVideo]) -> Batches:
        windows = self.create_labeled_windows(videos)
        if self._trainer is None or self.trainer.training:  # otherwise these are the validation videos
            self._fit_standardization(windows)
        return RandomWindowBatches(
            windows, self.hparams.steps, self.hparams.batch_size, self.hparams.balance, self.draw_seed
        )

    def training_step(self, windows: Windows, batch_index: int) -> Tensor:
        behavior_logits, emotion_logits = self(windows)
        loss = self.compute_behavior_loss(behavior_logits, windows)
        if emotion_logits is not None and (windows.emotions != UNLABELED).any():
            emotion_loss = functional.cross_entropy(emotion_logits.mT, windows.emotions, ignore_index=UNLABELED)
            self.log("emotion_loss", emotion_loss)
            loss = loss + emotion_loss
        elif self.emotion_model is not None and self.trainer.world_size > 1:
            loss = attach_unused_parameters(loss, self.emotion_model.parameters())
        return loss

    def validation_step(self, windows: Windows, batch_index: int) -> None:
        self.compute_behavior_loss(self(windows).behavior_logits, windows)

    def configure_optimizers(self) -> Any:
        """Return Adam without a scheduler: section 3.1 gives an initial learning rate and no schedule."""
        emotion_parameters = [] if self.emotion_model is None else list(self.emotion_model.parameters())
        behavior_parameters = [
            parameter for name, parameter in self.named_parameters() if not name.startswith("emotion_model.")
        ]
        parameter_groups: list[dict[str, Any]] = [
            {"params": behavior_parameters},
            {"params": emotion_parameters, "lr": EMOTION_LEARNING_RATE_FACTOR * self.hparams.learning_rate},
        ]
        return torch.optim.Adam(parameter_groups, lr=self.hparams.learning_rate, fused=self.can_fuse_optimizer)

    @torch.no_grad()
    def export_features(self, video: CrowdVideo) -> list[list[float]]:
        """Return each frame's crowd features, and then its pleasure, arousal and dominance if they are predicted."""
        features = torch.tensor(self.extract_features(video), device=self.device)
        if self.emotion_model is not None:
            emotion_logits = self.emotion_model(self._standardize_features(features))
            features = torch.cat([features, self._compute_expected_pad(emotion_logits)], dim=1)
        return features.tolist()

    def get_learned_graph(self) -> tuple[list[str], list[list[float]]] | None:
        if self.feature_graph is None:
            return None
        return self.feature_names, self.feature_graph.edge_weights.tolist()

    def _standardize_features(self, features: Tensor) -> Tensor:
        """Select the columns of the configured families from [..., column], and return their clipped z-scores."""
        z_scores = (features[..., self.column_indices] - self.feature_mean) / self.feature_std
        return z_scores.clamp(-MAX_Z_SCORE, MAX_Z_SCORE)

    def _compute_expected_pad(self, emotion_logits: Tensor) -> Tensor:
        """Map [..., emotion] to the expected pleasure, arousal and dominance, [..., 3]."""
        return emotion_logits.softmax(dim=-1) @ self.emotion_pad
