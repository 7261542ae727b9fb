"""Emotion and personality features (section 1.3): each emotion in pleasure-arousal-dominance (PAD) space."""

import numpy as np

from vadbench.datamodules.types import EMOTIONS

COLUMNS = ("pleasure", "arousal", "dominance")

# Gebhard's values for anger, joy, fear and distress, and Russell and Mehrabian's for excitement.
_EMOTION_TO_PAD = {
    "angry": (-0.51, 0.59, 0.25),
    "happy": (0.40, 0.20, 0.10),
    "excited": (0.62, 0.75, 0.38),
    "scared": (-0.64, 0.60, -0.43),
    "sad": (-0.40, -0.20, -0.50),
    "neutral": (0, 0, 0),
}
# Openness, conscientiousness, extraversion, agreeableness and N, which ALMA interprets as emotional stability.
# The paper gives no values, so these are this project's.
_EMOTION_TO_OCEAN = {
    "angry": (0, -0.5, 0, -0.5, -0.5),
    "happy": (0.5, 0, 0.5, 0.5, 0.5),
    "excited": (0.5, -0.5, 0.5, 0, 0),
    "scared": (-0.5, 0, -0.5, 0, -0.5),
    "sad": (0, 0, -0.5, 0, -0.5),
    "neutral": (0, 0, 0, 0, 0),
}
# The linear map of Gebhard's ALMA model, [PAD dimension, OCEAN trait].
_OCEAN_TO_PAD = np.array([[0, 0, 0.21, 0.59, 0.19], [0.15, 0, 0, 0.30, -0.57], [0.25, 0.17, 0.60, -0.32, 0]])

# Equations 9 to 11, [emotion, PAD dimension].
FINAL_PAD = np.array(
    [np.add(_EMOTION_TO_PAD[name], _OCEAN_TO_PAD @ _EMOTION_TO_OCEAN[name]) for name in EMOTIONS], np.float32
)
