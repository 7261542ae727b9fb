"""The causal graph, window sampling and the five crowd classifiers."""

import numpy as np
import pytest
import torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from vadbench.datamodules.types import BEHAVIOURS, EMOTIONS, UNLABELED, CrowdVideo
from vadbench.lightning_modules.crowd.causal_graph import SumGraph, WeightedMeanGraph
from vadbench.lightning_modules.crowd.features import COLUMNS, COLUMNS_BY_FAMILY
from vadbench.lightning_modules.crowd.tracker import Tracker
from vadbench.lightning_modules.crowd.windows import RandomWindowBatches, Windows

from helpers.miniature import build_method, create_trainer

pytestmark = pytest.mark.slow

PAPER_FAMILIES = ("physical", "social", "culture")
PARENTS_BY_FACTORY = {
    "create_feature_graph": [[1, 2, 3], [0, 2, 3], [0, 1, 3], [0, 1, 2]],
    "create_time_graph": [[], [0], [0, 1], [0, 1, 2]],
}


def train_method(name, datamodule, **settings):
    method = build_method(name, **settings)
    create_trainer().fit(method, datamodule=datamodule)
    return method


def select_all_training_windows(method, datamodule):
    windows = method.create_labeled_windows(datamodule.train_videos)
    return windows.select(torch.arange(len(windows)))


@pytest.fixture(scope="module")
def trained_causal_crowd(crowd_datamodule):
    return train_method("causal-crowd", crowd_datamodule, steps=150, batch_size=64, learning_rate=0.003).eval()


@pytest.fixture
def paper_datamodule(crowd_datamodule):
    return crowd_datamodule.with_fold(crowd_datamodule.manifest.create_folds("paper", 0)[0])


def create_random_graph(graph_class, factory_name, feature_count=4, timestep_count=4):
    graph = getattr(graph_class, factory_name)(feature_count, timestep_count, message_size=3)
    for name, parameter in graph.named_parameters():
        if name.startswith("edge_"):
            parameter.data.normal_(std=0.1)
    return graph


@pytest.mark.parametrize(("factory_name", "parents_by_child"), PARENTS_BY_FACTORY.items())
def test_sum_graph_adds_a_separate_function_for_each_edge(factory_name, parents_by_child):
    graph = create_random_graph(SumGraph, factory_name)
    graph.biases.data.normal_()
    nodes = torch.randn(4, 2, 4)
    for child, (output, parents) in enumerate(zip(graph(nodes), parents_by_child, strict=True)):
        expected = nodes[child].clone()
        for parent in parents:
            message = (nodes[parent] @ graph.encoders[parent] + graph.biases[parent]).tanh()
            expected += message @ graph.edge_matrices[parent, :, 4 * child : 4 * child + 4] / (4 * 3) ** 0.5
        torch.testing.assert_close(output, expected)


def test_sum_graph_edge_weight_is_the_norm_of_the_edge_matrix():
    graph = SumGraph.create_time_graph(feature_count=2, timestep_count=3, message_size=3)
    graph.edge_matrices.data[0, 0] = torch.tensor([9, 9, 0, 0, 3, -4])  # from parent 0 to itself, and to child 2
    torch.testing.assert_close(graph.edge_weights, torch.tensor([[0, 0, 0], [0, 0, 0], [5 / 3, 0, 0]]))


def test_weighted_mean_graph_keeps_the_parameter_order_of_released_optimizer_states():
    graph = WeightedMeanGraph.create_time_graph(feature_count=2, timestep_count=3, message_size=1)
    assert list(dict(graph.named_parameters())) == ["edge_logits", "encoders", "biases", "decoders"]


@pytest.mark.parametrize(("factory_name", "parents_by_child"), PARENTS_BY_FACTORY.items())
def test_weighted_mean_graph_adds_the_weighted_mean_of_the_parents(factory_name, parents_by_child):
    graph = create_random_graph(WeightedMeanGraph, factory_name)
    nodes = torch.randn(4, 2, 4)
    for child, (output, parents) in enumerate(zip(graph(nodes), parents_by_child, strict=True)):
        weights = (10 * graph.edge_logits[child, parents]).softmax(dim=0)
        messages = [(nodes[parent] @ graph.encoders[parent]).tanh() @ graph.decoders[child] for parent in parents]
        torch.testing.assert_close(output, nodes[child] + sum(map(torch.mul, weights, messages)))


@pytest.mark.parametrize("graph_class", [SumGraph, WeightedMeanGraph])
def test_time_node_depends_on_every_earlier_timestep_and_no_later_one(graph_class):
    graph = create_random_graph(graph_class, "create_time_graph", feature_count=3, timestep_count=5)
    jacobian = torch.autograd.functional.jacobian(graph, torch.randn(5, 1, 3))
    dependency_mask = jacobian.abs().sum(dim=(1, 2, 4, 5)) > 0
    assert torch.equal(dependency_mask, torch.ones(5, 5, dtype=torch.bool).tril())


@pytest.mark.parametrize(("fps", "lags"), [(30, [63, 42, 21, 0]), (2.14, [4, 3, 1, 0])])
def test_window_spans_window_seconds_within_one_video_at_any_frame_rate(fps, lags):
    method = build_method("causal-crowd", timestep_count=4, window_seconds=2.1)
    method.extract_features = lambda video: np.arange(100, dtype=np.float32)[:, None]  # the feature is the frame index
    odd_frame_labels = np.where(np.arange(100) % 2, 3, UNLABELED)
    windows = method.create_labeled_windows([CrowdVideo("a", None, fps, behaviors=odd_frame_labels)] * 2)
    assert len(windows) == 100
    last_of_first_video, first_of_second_video = windows.select([49, 50]).features[..., 0].tolist()
    assert last_of_first_video == [99 - lag for lag in lags]
    assert first_of_second_video == [max(1 - lag, 0) for lag in lags]


def test_balance_ranges_from_training_frequencies_to_uniform_classes(crowd_datamodule):
    windows = build_method("causal-crowd").create_labeled_windows(crowd_datamodule.train_videos)

    def sample_class_frequencies(balance):
        (batch,) = RandomWindowBatches(windows, batch_count=1, batch_size=20000, balance=balance, seed=0)
        return (batch.behaviors.bincount() / 20000).tolist()

    training_frequencies = (windows.behaviors.bincount() / len(windows)).tolist()
    assert sample_class_frequencies(balance=0) == pytest.approx(training_frequencies, abs=0.02)
    assert sample_class_frequencies(balance=1) == pytest.approx([0.2] * 5, abs=0.02)


@pytest.mark.parametrize("omitted_family", PAPER_FAMILIES)
def test_only_omitted_families_have_zero_gradient(omitted_family):
    method = build_method("causal-crowd", families=[family for family in PAPER_FAMILIES if family != omitted_family])
    features = torch.randn(3, method.timestep_count, len(COLUMNS), requires_grad=True)
    method.eval().classify_windows(Windows(features, emotions=None))[:, 0].sum().backward()
    gradient_norms = features.grad.abs().sum(dim=(0, 1))
    unused_columns = {name for name, norm in zip(COLUMNS, gradient_norms, strict=True) if norm == 0}
    assert unused_columns == {*COLUMNS_BY_FAMILY[omitted_family], *COLUMNS_BY_FAMILY["extra"]}


def test_held_out_test_videos_have_no_annotations(crowd_datamodule):
    videos = crowd_datamodule.test_videos
    assert [video.emotions for video in videos] == [None, None]
    assert [video.behaviors for video in videos] == [None, None]


def test_causal_crowd_classifies_held_out_videos(trained_causal_crowd, crowd_datamodule):
    videos = crowd_datamodule.test_videos
    predictions = torch.cat([trained_causal_crowd.classify_video(video).argmax(dim=1) for video in videos]).numpy()
    labels = np.concatenate([crowd_datamodule.manifest.labels[video.name] for video in videos])
    assert (predictions == labels).mean() > 0.6


def test_causal_crowd_learns_nonuniform_edge_weights(trained_causal_crowd):
    _, edge_weights = trained_causal_crowd.get_learned_graph()
    assert np.ptp(edge_weights[0][1:]) > 0.01


def test_causal_crowd_predicts_scared_mainly_during_panic(trained_causal_crowd, crowd_datamodule):
    windows = trained_causal_crowd.create_labeled_windows(crowd_datamodule.train_videos).select_evenly_spaced(500)
    scared_mask = trained_causal_crowd(windows).emotion_logits[:, -1].argmax(dim=1) == EMOTIONS.index("scared")
    assert (windows.behaviors[scared_mask] == BEHAVIOURS.index("panic")).float().mean() > 0.7


def test_push_tracks_matches_classification_of_frames(trained_causal_crowd, crowd_datamodule):
    video = crowd_datamodule.test_videos[0]
    tracker = Tracker(video.fps)
    track_ids = [tracker.assign_track_ids(boxes, frame) for boxes, frame in zip(video.boxes, video.read(), strict=True)]
    probabilities = trained_causal_crowd.start(video.fps).push_tracks(video.boxes, track_ids)
    torch.testing.assert_close(probabilities, trained_causal_crowd.classify_video(video))


def test_push_tracks_rejects_duplicate_track_ids():
    with pytest.raises(ValueError, match="no other box"):
        build_method("causal-crowd").start(25).push_tracks([np.ones((2, 5))], [np.array([-1, -1])])


def test_forest_probabilities_match_scikit_learn(crowd_datamodule):
    method = train_method("crowd-forest", crowd_datamodule)
    windows = select_all_training_windows(method, crowd_datamodule)
    forest = RandomForestClassifier(
        n_estimators=5,
        max_leaf_nodes=256,
        min_samples_leaf=method.hparams.min_samples_leaf,
        class_weight="balanced",
        random_state=method.draw_seed,
    )
    forest.fit(method.compute_statistics(windows), windows.behaviors)
    test_windows = windows._replace(features=windows.features * 1.1)
    expected = forest.predict_proba(method.compute_statistics(test_windows))
    np.testing.assert_allclose(method.classify_windows(test_windows), expected, atol=1e-6)


@pytest.mark.parametrize("class_indices", [range(5), (1, 4)], ids=["multiclass", "binary"])
def test_svm_predictions_match_scikit_learn(crowd_datamodule, class_indices):
    train_labels = {
        video_name: np.where(np.isin(labels, class_indices), labels, UNLABELED)
        for video_name, labels in crowd_datamodule.fold.train.items()
    }
    datamodule = crowd_datamodule.with_fold(crowd_datamodule.fold._replace(train=train_labels))
    method = train_method("3dcnn-svm", datamodule).eval().requires_grad_(False)
    windows = select_all_training_windows(method, datamodule)
    embeddings = method.compute_embeddings(windows.features)
    pipeline = make_pipeline(StandardScaler(), LinearSVC(C=0.1, class_weight="balanced", dual=False))
    expected = pipeline.fit(embeddings, windows.behaviors).predict(embeddings)
    assert (method.classify_windows(windows).argmax(dim=1).numpy() == expected).mean() > 0.99


def test_majority_class_always_predicts_neutral(paper_datamodule):
    probabilities = train_method("majority-class", paper_datamodule).classify_video(paper_datamodule.test_videos[0])
    assert set(probabilities.argmax(dim=1).tolist()) == {BEHAVIOURS.index("neutral")}


def test_emotion_lookup_predicts_panic_for_scared_frames(paper_datamodule):
    video = paper_datamodule.test_videos[0]
    predictions = train_method("emotion-lookup", paper_datamodule).classify_video(video).argmax(dim=1)
    assert set(predictions[video.emotions == EMOTIONS.index("scared")].tolist()) == {BEHAVIOURS.index("panic")}
