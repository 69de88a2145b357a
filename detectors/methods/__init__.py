"""The detectors, by name. A new one is a file here and an entry in `DETECTORS`."""

from detectors.methods.base import Detector
from detectors.methods.baselines import Entropy, LogProb, LogRank, Rank
from detectors.methods.binoculars import Binoculars
from detectors.methods.classifier import Classifier
from detectors.methods.detectgpt import DetectGPT
from detectors.methods.detectllm import LRR, NPR
from detectors.methods.fast_detectgpt import FastDetectGPT

_ALL: tuple[type[Detector], ...] = (
    DetectGPT,
    NPR,
    LogProb,
    Rank,
    LogRank,
    Entropy,
    LRR,
    FastDetectGPT,
    Binoculars,
    Classifier,
)
DETECTORS = {detector.name: detector for detector in _ALL}
