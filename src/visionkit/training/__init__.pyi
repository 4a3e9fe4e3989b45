from .callbacks import StopOnNonFinite as StopOnNonFinite
from .callbacks import TimeBudget as TimeBudget
from .checkpoints import SafeCheckpointIO as SafeCheckpointIO
from .hardware import TimmSyncBatchNorm as TimmSyncBatchNorm
from .muon import Muon as Muon
from .scanner import CheapScanner as CheapScanner
from .schedulers import Cosine as Cosine
from .schedulers import Triangle as Triangle
