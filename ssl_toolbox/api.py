"""The public names, all of which can be imported from `ssl_toolbox` itself."""

from ssl_toolbox.core.batch import NO_LABEL, Batch, Output, Scores
from ssl_toolbox.core.config.bounds import (
    BelowOne,
    NonNegative,
    NonNegativeInt,
    Positive,
    PositiveInt,
    Probability,
    Spec,
)
from ssl_toolbox.core.config.loading import load_config, save_config
from ssl_toolbox.core.distributed.collectives import gather_with_gradient
from ssl_toolbox.core.distributed.sharding import Sharded, own_rows
from ssl_toolbox.core.errors import (
    CheckpointError,
    ConfigError,
    DataError,
    Interrupted,
    RunFolderError,
    ToolboxError,
    TrainingError,
    UserError,
)
from ssl_toolbox.core.files import atomic_write
from ssl_toolbox.core.registry import (
    DATASETS,
    EVALUATORS,
    HEADS,
    LOGGERS,
    LOSSES,
    MODELS,
    NOISES,
    OPTIMIZERS,
    REWEIGHTERS,
    SAMPLERS,
    SCHEDULERS,
    TERMS,
    TRAINERS,
    TRANSFORMS,
)
from ssl_toolbox.data.dataset import build_dataset
from ssl_toolbox.data.samplers import Sampler
from ssl_toolbox.data.samples import Samples, Source
from ssl_toolbox.data.transforms import BatchTransform
from ssl_toolbox.deploy.export import export
from ssl_toolbox.deploy.predict import predict
from ssl_toolbox.deploy.testing import evaluate
from ssl_toolbox.deploy.trained_model import Predictor, load
from ssl_toolbox.engine.logging.loggers import Logger
from ssl_toolbox.evaluation import Evaluator
from ssl_toolbox.experiments.compare import compare
from ssl_toolbox.experiments.count import Counts, count
from ssl_toolbox.experiments.feature_dump import dump
from ssl_toolbox.experiments.lr_finder import RateSweep, find_lr
from ssl_toolbox.experiments.teacher_cache import cache_teacher
from ssl_toolbox.experiments.training import Result, train
from ssl_toolbox.faces.bank import FaceBank, read_bank
from ssl_toolbox.faces.enroll import enroll, unenroll
from ssl_toolbox.faces.identify import Identifier, identify
from ssl_toolbox.faces.pack import pack
from ssl_toolbox.models import Network, build_model
from ssl_toolbox.models.heads.basic import NormSoftmax
from ssl_toolbox.optim import Schedule, build_optimizer, build_scheduler
from ssl_toolbox.probe.classifier import FeatureClassifier
from ssl_toolbox.project.auditing.audit import audit
from ssl_toolbox.project.backbone_trial import BackboneTrial, try_backbones
from ssl_toolbox.project.data_export import export_data
from ssl_toolbox.project.distilling.distill import distill
from ssl_toolbox.project.fit import FitResult, fit
from ssl_toolbox.review.server import review
from ssl_toolbox.trainers import Debiaser, Needs, Part, Reweighter, RunInfo, Step, Sweep, Term, Trainer, build_trainer
from ssl_toolbox.trainers.adamatch import AdaMatch
from ssl_toolbox.trainers.ccssl import FixMatchCCSSL
from ssl_toolbox.trainers.classifier import Classifier
from ssl_toolbox.trainers.comatch import CoMatch, CoMatchCCSSL
from ssl_toolbox.trainers.coteaching import CoTeaching
from ssl_toolbox.trainers.dash import Dash
from ssl_toolbox.trainers.defixmatch import DeFixMatch
from ssl_toolbox.trainers.dividemix import DivideMix
from ssl_toolbox.trainers.dop import DOPMining
from ssl_toolbox.trainers.elr import ELR
from ssl_toolbox.trainers.fixmatch import FixMatch
from ssl_toolbox.trainers.flexmatch import FlexMatch
from ssl_toolbox.trainers.freematch import FreeMatch
from ssl_toolbox.trainers.ghm import GHM
from ssl_toolbox.trainers.importance_sampling import ImportanceSampling
from ssl_toolbox.trainers.iomatch import IOMatch
from ssl_toolbox.trainers.jocor import JoCoR
from ssl_toolbox.trainers.kd import KD
from ssl_toolbox.trainers.mean_teacher import MeanTeacher
from ssl_toolbox.trainers.mixmatch import MixMatch
from ssl_toolbox.trainers.mutual_learning import MutualLearning
from ssl_toolbox.trainers.parts.batch_statistics import frozen_statistics
from ssl_toolbox.trainers.promix import ProMix
from ssl_toolbox.trainers.propagation import Propagation
from ssl_toolbox.trainers.pseudo_label import PseudoLabel
from ssl_toolbox.trainers.remixmatch import ReMixMatch
from ssl_toolbox.trainers.simmatch import SimMatch
from ssl_toolbox.trainers.softmatch import SoftMatch
from ssl_toolbox.trainers.sop import SOP
from ssl_toolbox.trainers.uda import UDA
from ssl_toolbox.trainers.vat import VAT

__all__ = [
    "DATASETS",
    "ELR",
    "EVALUATORS",
    "GHM",
    "HEADS",
    "KD",
    "LOGGERS",
    "LOSSES",
    "MODELS",
    "NOISES",
    "NO_LABEL",
    "OPTIMIZERS",
    "REWEIGHTERS",
    "SAMPLERS",
    "SCHEDULERS",
    "SOP",
    "TERMS",
    "TRAINERS",
    "TRANSFORMS",
    "UDA",
    "VAT",
    "AdaMatch",
    "BackboneTrial",
    "Batch",
    "BatchTransform",
    "BelowOne",
    "CheckpointError",
    "Classifier",
    "CoMatch",
    "CoMatchCCSSL",
    "CoTeaching",
    "ConfigError",
    "Counts",
    "DOPMining",
    "Dash",
    "DataError",
    "DeFixMatch",
    "Debiaser",
    "DivideMix",
    "Evaluator",
    "FaceBank",
    "FeatureClassifier",
    "FitResult",
    "FixMatch",
    "FixMatchCCSSL",
    "FlexMatch",
    "FreeMatch",
    "IOMatch",
    "Identifier",
    "ImportanceSampling",
    "Interrupted",
    "JoCoR",
    "Logger",
    "MeanTeacher",
    "MixMatch",
    "MutualLearning",
    "Needs",
    "Network",
    "NonNegative",
    "NonNegativeInt",
    "NormSoftmax",
    "Output",
    "Part",
    "Positive",
    "PositiveInt",
    "Predictor",
    "ProMix",
    "Probability",
    "Propagation",
    "PseudoLabel",
    "RateSweep",
    "ReMixMatch",
    "Result",
    "Reweighter",
    "RunFolderError",
    "RunInfo",
    "Sampler",
    "Samples",
    "Schedule",
    "Scores",
    "Sharded",
    "SimMatch",
    "SoftMatch",
    "Source",
    "Spec",
    "Step",
    "Sweep",
    "Term",
    "ToolboxError",
    "Trainer",
    "TrainingError",
    "UserError",
    "atomic_write",
    "audit",
    "build_dataset",
    "build_model",
    "build_optimizer",
    "build_scheduler",
    "build_trainer",
    "cache_teacher",
    "compare",
    "count",
    "distill",
    "dump",
    "enroll",
    "evaluate",
    "export",
    "export_data",
    "find_lr",
    "fit",
    "frozen_statistics",
    "gather_with_gradient",
    "identify",
    "load",
    "load_config",
    "own_rows",
    "pack",
    "predict",
    "read_bank",
    "review",
    "save_config",
    "train",
    "try_backbones",
    "unenroll",
]
